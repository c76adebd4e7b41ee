"""Writes an explanation as text for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dra.util.wording import counted, some
from npu_observe.cluster.scheduling.findings import Finding
from npu_observe.explain.kinds import KINDS
from npu_observe.explain.result import Explanation, NodeVerdict, Step, Verdict
from npu_observe.terminal import printable

NODES_SHOWN = 3  # of each group
HOLDERS_SHOWN = 8
STEPS_SHOWN = 8
_ORDER = (Verdict.FITS, Verdict.CANNOT_TELL, Verdict.BLOCKED)


def groups(nodes: Sequence[NodeVerdict]) -> list[tuple[Verdict, tuple[str, ...], list[NodeVerdict]]]:
    """Nodes with the same verdict and causes; those that come nearest to serving the pod lead."""
    grouped = defaultdict(list)
    for node in nodes:
        grouped[node.verdict, tuple(sorted({finding.cause.value for finding in node.findings}))].append(node)
    rows = [(verdict, causes, members) for (verdict, causes), members in grouped.items()]
    return sorted(rows, key=lambda row: (_ORDER.index(row[0]), not row[2][0].largest_fit, -len(row[2])))


def _findings(findings: Sequence[Finding], indent: str, everything: bool) -> Iterator[str]:
    for finding in findings:
        request = f" {finding.request}:" if finding.request else ""
        yield f"{indent}[{finding.cause}]{request} {finding.message}"
        if finding.holders:
            most = len(finding.holders) if everything else HOLDERS_SHOWN
            yield f"{indent}  held by {some(finding.holders, most)}"
        if finding.fix:
            yield f"{indent}  fix: {finding.fix}"


def _nodes(nodes: Sequence[NodeVerdict], everything: bool) -> Iterator[str]:
    for verdict, causes, members in groups(nodes):
        yield ""
        yield f"{counted(len(members), 'node')}: {verdict}" + (f" ({', '.join(causes)})" if causes else "")
        alike = defaultdict(list)
        for node in members:
            lines = [*_findings(node.findings, "    ", everything)]
            lines += (
                f"    largest that fits now for {request}: {size}"
                for request, size in node.largest_fit.items()
            )
            alike[tuple(lines)].append(node.node)
        shown = list(alike.items())[: None if everything else NODES_SHOWN]
        for details, names in shown:
            yield f"  {some(names, len(names) if everything else 5)}"
            yield from details
        if hidden := len(members) - sum(len(names) for _, names in shown):
            yield f"  and {counted(hidden, 'more node')}; --all shows them"


def _steps(steps: Sequence[Step], everything: bool) -> Iterator[str]:
    if steps:
        yield ""
        yield "The smallest change that makes room:"
    for step in steps[: None if everything else STEPS_SHOWN]:
        yield f"  [{step.cause}] {step.node}: {step.message}"
        yield f"    fix: {step.fix}"
    if not everything and len(steps) > STEPS_SHOWN:
        yield f"  and {counted(len(steps) - STEPS_SHOWN, 'more step')}; --all shows them"


def _lines(explanation: Explanation, everything: bool) -> Iterator[str]:
    title = KINDS[explanation.kind].title
    yield f"{title} {explanation.namespace}/{explanation.name} {explanation.summary}."
    yield from _findings(explanation.findings, "  ", everything)
    yield from _steps(explanation.smallest_change, everything)
    yield from _nodes(explanation.nodes, everything)
    if explanation.notes:
        yield ""
        yield from explanation.notes
    for part in filter(None, (explanation.group, explanation.pod)):
        yield ""
        yield from _lines(part, everything)


def as_text(explanation: Explanation, *, everything: bool = False) -> str:
    return "\n".join(map(printable, _lines(explanation, everything)))

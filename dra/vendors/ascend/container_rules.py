"""Checks how a claim's pods spread its devices over their containers."""

from collections.abc import Iterator

from dra.model.allocations import Allocation, AllocationResult
from dra.model.devices import Mode
from dra.model.pods import ClaimUse
from dra.util.errors import RefusedError

_Given = list[tuple[str, AllocationResult]]  # with the name of its claim


def _containers(allocation: Allocation) -> Iterator[tuple[str, _Given]]:
    """What each container that uses the claim would get, from any claim."""
    name = allocation.claim.ref.name
    results = {**allocation.neighbours, name: allocation.results}
    users = [
        (f"container {container.name} of pod {pod.name}", container.claims)
        for pod in allocation.pods
        for container in pod.containers
        if any(use.claim == name for use in container.claims)
    ]
    for who, uses in users or [("a container that uses this claim", (ClaimUse(name),))]:
        yield (
            who,
            [
                (claim, result)
                for claim, given in results.items()
                for result in given
                if not result.admin and (ClaimUse(claim) in uses or ClaimUse(claim, result.request) in uses)
            ],
        )


def check(allocation: Allocation, *, runtime_vnpus: bool) -> None:
    for who, given in _containers(allocation):
        soft = sorted({f"{r.device} of claim {claim}" for claim, r in given if r.mode is Mode.SOFT})
        if len(soft) > 1:
            raise RefusedError(
                f"{who} would get several soft shares ({', '.join(soft)}), but vCANN-RT enforces one quota "
                "on one chip in a container: ask for one larger share, or give each its own container"
            )
        if runtime_vnpus and len(given) > 1 and any(result.mode is Mode.HARD for _, result in given):
            raise RefusedError(
                f"{who} would get a vNPU and another device, but ascend-docker-runtime makes a vNPU only "
                "for a container with nothing else: split the container, or use --vnpu-creator driver"
            )


def mixed_requests(allocation: Allocation) -> set[str]:
    """Return the claim's requests that reach a container with both a chip and a vNPU, from any claims."""
    return {
        result.request
        for _, given in _containers(allocation)
        if len({result.mode is Mode.HARD for _, result in given}) > 1
        for claim, result in given
        if claim == allocation.claim.ref.name
    }


def devices_to_share(allocation: Allocation) -> tuple[str, ...]:
    """Chips that several containers may open at once, which the chip allows only with its share flag on."""
    name = allocation.claim.ref.name
    running_together = [each for pod in allocation.pods for each in pod.containers if not each.init]

    def is_shared(result: AllocationResult) -> bool:
        uses = {ClaimUse(name), ClaimUse(name, result.request)}
        users = sum(1 for container in running_together if uses & set(container.claims))
        several = result.shared or users > 1 or len(allocation.claim.pods) > 1
        return result.mode is Mode.SOFT or (result.mode is Mode.FULL and several)

    return tuple(sorted({r.device for r in allocation.results if not r.admin and is_shared(r)}))

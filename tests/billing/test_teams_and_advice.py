"""Groups, prices, workloads and advice, against a real Prometheus."""

import csv
import io
import json
import subprocess

import pytest

from dra.util.errors import UserError
from npu_observe.billing.period import written
from npu_observe.billing.prometheus import Prometheus
from npu_observe.cli.main import main
from npu_observe.demo.fake_apiserver import FakeApiServer
from tests.support import prometheus_server
from tests.support.daemon import wait
from tests.support.tools import require

GIB, HOUR = 2**30, 3600
START = 1_700_000_000
END = START + 10 * HOUR
TIMES = range(START, END + 1, 15)
CHIPS_HELD = {
    ("chat", "910B4"): 1,
    ("search", "910B4"): 2,
    ("search", "Ascend910C"): 1,
    ("stray", "310P3"): 1,
}


def series(metric, value, times=TIMES, **labels):
    """`value` is a number, or a function of the time. None is unknown."""
    text = ",".join(f'{name}="{each}"' for name, each in labels.items())
    values = ((at, value(at) if callable(value) else value) for at in times)
    return [f"{metric}{{{text}}} {each} {at}" for at, each in values if each is not None]


def claim(name, workload, mode, quota, cores, gib, times=TIMES, device="npu-0"):
    labels = {"node": "n", "namespace": "chat", "claim": name, "device": device, "times": times}
    return [
        *series("npu_claim_info", 1, mode=mode, **labels),
        *series("npu_claim_pod_info", 1, pod=f"{name}-pod", **labels),
        *series("npu_claim_workload_info", workload and 1, workload=workload, **labels),
        *series("npu_claim_core_quota_ratio", quota, **labels),
        *series("npu_claim_core_used_ratio", cores, **labels),
        *series("npu_claim_memory_quota_bytes", quota * 32 * GIB, **labels),
        *series("npu_claim_memory_used_bytes", gib and gib * GIB, **labels),
    ]


def history():
    lines = series("npu_observe_build_info", 1, node="n")
    for (namespace, model), chips in CHIPS_HELD.items():
        for kind, rate in (("allocated", chips), ("used", chips / 4)):
            labels = {"node": "n", "namespace": namespace, "mode": "full", "model": model}
            lines += series(f"npu_{kind}_device_seconds_total", lambda at, r=rate: r * (at - START), **labels)
    # `chat` changes hands, and `search` is deleted. Its scrape has no honor_labels.
    lines += series(
        "kube_namespace_labels", 1, TIMES[:900], namespace="chat", label_acme_io_cost_center="zoo"
    )
    lines += series("kube_namespace_labels", 1, TIMES[900:], namespace="chat", label_acme_io_cost_center="ai")
    moved = {"namespace": "monitoring", "exported_namespace": "search", "label_acme_io_cost_center": "ai"}
    lines += series("kube_namespace_labels", 1, TIMES[:2], **moved)
    # Neither a plain container nor another vendor's chip can have a soft share.
    lines += series("npu_container_info", 1, node="n", namespace="chat", claim="plain", container="plain")
    for device, vendor in (("npu-0", "huawei"), ("rbln-0", "rebellions")):
        lines += series("npu_device_info", 1, node="n", device=device, vendor=vendor)
    for arguments in (
        ("chat-1", "Deployment/chat", "soft", 0.5, 0.1, 2),
        ("chat-2", "Deployment/chat", "soft", 0.5, 0.2, 4),
        ("spike", "Deployment/spike", "soft", 0.5, lambda at: 0.45 if at == TIMES[1001] else 0.01, 15),
        ("calm", "Deployment/uneven", "soft", 0.5, 0.01, 1),
        ("busy", "Deployment/uneven", "soft", 0.5, 0.5, 1),
        ("blind", "Job/blind", "soft", 0.5, lambda at: 0.01 if at < START + 5 * HOUR else None, None),
        ("brief", "Job/brief", "soft", 0.5, 0.01, 1, TIMES[:100]),
        ("vnpu", "Job/vnpu", "hard", 0.5, 0.1, 4),
        ("notebook", None, "full", 1, 0.02, 3),
        ("plain", None, "full", 1, 0.02, 3),
        ("atom", "Job/atom", "full", 1, 0.02, 3, TIMES, "rbln-0"),
        ("filled", "Job/filled", "full", 1, 0.02, 30),
        *(
            ("wide", "Job/wide", "full", 1, 0.9 * (n == 0), 20 * (n == 0), TIMES, f"npu-{n}")
            for n in range(4)
        ),
        # One name on one chip after another is not a claim of two chips.
        ("moving", "StatefulSet/moving", "full", 1, 0, 0, TIMES[:1000], "npu-0"),
        ("moving", "StatefulSet/moving", "full", 1, 0.9, 30, TIMES[1100:], "npu-1"),
    ):
        lines += claim(*arguments)
    return lines


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("teams")
    (directory / "history").write_text("\n".join([*history(), "# EOF\n"]))
    command = [require("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=100h"]
    subprocess.run([*command, "history", "data"], cwd=directory, check=True, capture_output=True)
    with prometheus_server.running(directory) as running:
        yield running


@pytest.fixture
def usage(server, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(*arguments, status=0):
        period = ("--from", written(START), "--to", written(END))
        assert main(["usage", "--prometheus", server.url, *period, *arguments]) == status
        return capsys.readouterr()

    return run


def test_namespaces_are_summed_by_their_last_label_and_priced_by_model(usage):
    flags = ("--group-by", "acme.io/costCenter", "--price", "910b4=2.5", "--price", "910C = 6", "--idlest=0")
    printed = usage(*flags, "--csv")
    assert [
        (r["group"], r["model"], r["cost"], r["idle_cost"]) for r in csv.DictReader(io.StringIO(printed.out))
    ] == [
        ("ai", "910B4", "75.000000", "56.250000"),
        ("ai", "Ascend910C", "60.000000", "45.000000"),
        ("", "310P3", "", ""),
    ]
    for note in ("of chat changed", "was found for stray", "no price for 310P3"):
        assert note in printed.err
    assert "Cost of ai: 135.00\nCost of the rest: unknown\nTotal cost: unknown" in usage(*flags).out
    report = json.loads(usage(*flags, "--price", "0.5", "--price", "910B3=1", "--json").out)
    assert report["total_cost"] == 140
    assert "no chip of the model 910B3 was held" in str(report["notes"])


def test_without_the_label_in_prometheus_the_cluster_is_asked(usage, tmp_path):
    assert "the cluster cannot be asked" in usage("--group-by=team", "--idlest=0", status=1).err
    api = FakeApiServer()
    wait(api.start(tmp_path / "kubeconfig"))
    try:
        for name in ("chat", "stray"):
            api.put("namespaces", {"metadata": {"name": name, "labels": {"team": "blue"}}})
        report = json.loads(usage("--group-by=team", "--idlest=0", "--json").out)
        assert (
            "no namespace has the label taem; they have team"
            in usage("--group-by=taem", "--csv", status=1).err
        )
    finally:
        wait(api.stop())
    hours = [(row["group"], row["model"], row["allocated_hours"]) for row in report["groups"]]
    assert hours == [
        ("blue", "310P3", 10),
        ("blue", "910B4", 10),
        (None, "910B4", 20),
        (None, "Ascend910C", 10),
    ]


def test_claims_are_named_and_summed_by_their_workloads(usage):
    report = json.loads(usage("--json", "--idlest=99").out)
    chat = next(row for row in report["workloads"] if row["workload"] == "Deployment/chat")
    assert (chat["allocated_hours"], chat["used_hours"], chat["idle_hours"]) == pytest.approx(
        (10, 3, 7), rel=0.01
    )
    names = {row["claim"]: row["workload"] for row in report["idlest"]}
    assert (names["chat-2"], names["notebook"]) == ("Deployment/chat", "Pod/notebook-pod")


def test_advice_is_given_only_where_every_known_peak_stayed_far_below_the_quota(usage):
    rows = {row["workload"]: row for row in csv.DictReader(io.StringIO(usage("--csv", "advice").out))}
    assert {name: row["advice"] for name, row in rows.items()} == {
        "Job/wide": "ask for 1 chip, not 4",
        "Pod/notebook-pod": "ask for a soft share, with coreCapacity 5 and memCapacity 4Gi",
        "Deployment/chat": "ask for coreCapacity 25 and memCapacity 5Gi",
        "Deployment/uneven": "ask for memCapacity 2Gi",
        "Job/vnpu": "ask for a smaller vNPU, if one has 15% of the cores and 5 GiB",
    }
    assert rows["Deployment/chat"]["memory_advised_bytes"] == str(5 * GIB)
    printed = usage("--idlest=3")
    assert "chat Deployment/chat 20%/50% 4.0/16.0 ask for" in " ".join(printed.out.split())
    assert "3 of 5 pieces of advice" in printed.err


@pytest.mark.parametrize(
    ("refused", "note", "has_workloads"),
    [("memory_used", "no advice", True), ("workload_info", "no claims", False)],
)
def test_the_bill_outlives_a_query_that_is_too_heavy(usage, monkeypatch, refused, note, has_workloads):
    async def query(self, expr, at, real=Prometheus.query):
        if refused in expr:
            raise UserError("too many samples")
        return await real(self, expr, at)

    monkeypatch.setattr(Prometheus, "query", query)
    report = json.loads(usage("--json").out)
    assert (len(report["namespaces"]), bool(report["workloads"]), report["advice"]) == (4, has_workloads, [])
    assert any(each.startswith(note) and "too many samples" in each for each in report["notes"])


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--price={text}" for text in ("910B4", "910B4=-1", "910B4=nan", "910B4=2,5", "a=1,b=2", "=1")),
        "--price=910C=1 --price=Ascend910C=2",
        "--group-by=team=a",
        "--group-by=",
        "--csv=groups",
    ],
)
def test_unclear_options_are_refused(usage, flags):
    assert flags.split("=")[0] in usage(*flags.split(), status=2).err

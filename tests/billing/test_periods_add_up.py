"""`usage` against a real Prometheus whose counters have gaps and resets."""

import itertools
import json
import random
import subprocess

import pytest

from npu_observe.billing.period import written
from npu_observe.cli.main import main
from tests.support import prometheus_server
from tests.support.tools import require

HOUR, DAY = 3600, 86400
MIDNIGHT = 1_700_006_400
FIRST, LAST = MIDNIGHT - DAY, MIDNIGHT + DAY
KINDS = {"allocated": 1, "used": 0.25, "unmeasured": 0.5}


def across_midnight():
    """One chip is held for four hours, and not scraped in the hour around midnight."""
    times = range(MIDNIGHT - 3 * HOUR, MIDNIGHT + 3 * HOUR, 60)
    held_from = MIDNIGHT - 2 * HOUR
    return [(at, min(max(at - held_from, 0), 4 * HOUR)) for at in times if abs(at - MIDNIGHT) >= HOUR / 2]


def churn(seed):
    """Return the samples of a counter that ends, restarts and goes unscraped, and all that it counted."""
    chance, samples, total = random.Random(seed), [], 0
    at = FIRST + 60
    while at < LAST - 4 * HOUR:
        value, rate = 0, chance.choice((0.25, 1, 8))
        for _ in range(chance.randrange(2, 40)):
            if at < LAST:
                samples.append((at, value))
            step = chance.choice((60,) * 20 + (HOUR, 3 * HOUR))
            at, value = at + step, value + rate * step
        total += samples[-1][1]
    return samples, total


CHURN = {f"churn.{seed}": churn(seed) for seed in range(4)}
SAMPLES = {
    "night": across_midnight(),
    "old": [(MIDNIGHT + 60 * n, 1000 * HOUR + value) for n, value in enumerate((0, 60, 48, 180, 240))],
    **{namespace: samples for namespace, (samples, _) in CHURN.items()},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory, lines = tmp_path_factory.mktemp("periods"), []
    for namespace, samples in SAMPLES.items():
        node = f'node="{namespace}-node"'
        lines += [f"npu_observe_build_info{{{node}}} 1 {at}" for at, _ in samples]
        for kind, part in KINDS.items():
            series = (
                f'npu_{kind}_device_seconds_total{{{node},namespace="{namespace}",mode="full",model="m"}}'
            )
            lines += [f"{series} {value * part} {at}" for at, value in samples]
    for namespace, kind, ratio in (("young", "quota", 1), ("young", "used", 0.25), ("unknown", "quota", 1)):
        series = f'npu_claim_core_{kind}_ratio{{node="n",namespace="{namespace}",claim="c",device="npu-0"}}'
        lines += [f"{series} {ratio} {at}" for at in range(LAST - 120, LAST + 1, 15)]
    (directory / "history").write_text("\n".join([*lines, "# EOF\n"]))
    command = [require("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=100h"]
    subprocess.run([*command, "history", "data"], cwd=directory, check=True, capture_output=True)
    with prometheus_server.running(directory) as running:
        yield running


@pytest.fixture
def report(server, capsys):
    def run(start, end, *arguments):
        period = ["--from", written(start), "--to", written(end)]
        assert main(["usage", "--prometheus", server.url, "--json", *period, *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def hours(report, kind="allocated"):
    return {row["namespace"]: row[f"{kind}_hours"] for row in report["namespaces"]}


def test_a_gap_over_midnight_counts_in_the_second_day_and_both_days_say_so(report):
    first, second = (
        report(start, start + DAY, "-n", "night", "--idlest", "0") for start in (FIRST, MIDNIGHT)
    )
    assert (hours(first), hours(second)) == ({"night": 1.5}, {"night": 2.5})
    assert any("no data from night-node at the period's end" in note for note in first["notes"])
    assert any("night-node" in note and "1.00 device-hours" in note for note in second["notes"])


def test_a_period_inside_a_gap_names_the_node_but_not_one_that_came_later_or_left(report):
    def unseen(start):
        found = report(start, start + 1200, "-n", "night")
        assert hours(found) == {}
        return [note for note in found["notes"] if "night-node in the whole period" in note]

    assert unseen(MIDNIGHT - 600)
    assert not unseen(MIDNIGHT - 5 * HOUR)
    assert not unseen(MIDNIGHT + 5 * HOUR)


@pytest.mark.parametrize("seed", range(3))
def test_any_cut_into_periods_adds_up_to_what_was_counted(report, seed):
    chance = random.Random(seed)
    # Half of the cuts fall on a sample, which must count in one period only.
    cuts = [
        at + chance.choice((0, 17)) for at in chance.sample(range(FIRST + 120, LAST - 120, 120), 2 * seed)
    ]
    reports = [report(*part, "--idlest", "0") for part in itertools.pairwise([FIRST, *sorted(cuts), LAST])]
    for (namespace, (samples, total)), (kind, part) in itertools.product(CHURN.items(), KINDS.items()):
        assert sum(value == 0 for _, value in samples) > 3
        summed = sum(hours(each, kind).get(namespace, 0) for each in reports)
        assert summed == pytest.approx(total * part / HOUR, abs=1e-5)


def test_a_counter_that_fell_back_a_little_is_not_billed_again(report):
    found = report(FIRST, LAST, "-n", "old")
    assert hours(found) == {"old": pytest.approx(240 / HOUR, abs=1e-6)}
    assert any("fell by a little" in note for note in found["notes"])


@pytest.mark.parametrize("cuts", [(90, 150), (90,), (150,), (60, 120, 180)])
def test_periods_add_up_around_a_counter_that_fell_back(report, cuts):
    edges = [FIRST, *(MIDNIGHT + each for each in cuts), LAST]
    reports = [report(*part, "-n", "old") for part in itertools.pairwise(edges)]
    for kind, part in KINDS.items():
        summed = sum(hours(each, kind).get("old", 0) for each in reports)
        assert summed == pytest.approx(240 * part / HOUR, abs=1e-5)


def test_a_period_in_which_a_counter_only_fell_is_a_credit_and_says_so(report):
    found = report(MIDNIGHT + 90, MIDNIGHT + 150, "-n", "old", "--price", "3600")
    (row,) = found["namespaces"]
    assert (row["cost"], row["idle_hours"], row["utilization_ratio"]) == (-12, 0, None)
    assert any("old-node fell by a little" in note and "negative" in note for note in found["notes"])


def test_a_young_prometheus_gives_the_idlest_claims_of_a_long_period(report):
    (row,) = report(LAST - 30 * DAY, LAST, "-n", "young")["idlest"]
    assert row["idle_hours"] == pytest.approx(0.75 * 120 / HOUR, rel=0.1)


@pytest.mark.parametrize(
    ("namespace", "note"), [("unknown", "no claim was seen idle"), ("night", "no claims are")]
)
def test_an_empty_list_of_claims_is_explained(report, namespace, note):
    found = report(LAST - 7 * DAY, LAST, "-n", namespace)
    assert found["idlest"] == []
    assert any(note in each for each in found["notes"])

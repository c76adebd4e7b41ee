import itertools
import json
import re
import subprocess
import sys

import pytest

from npu_observe.controller import metrics
from npu_observe.controller.groups import metrics as group_metrics
from npu_observe.controller.policy import metrics as policy_metrics
from npu_observe.metrics.exposition import Family
from tests.support.tools import REPOSITORY, require

FILES = sorted((REPOSITORY / "dashboards/grafana").glob("*.json"))
BOARDS = {board["uid"]: board for board in (json.loads(path.read_text()) for path in FILES)}
# Ids from Grafana's own list of units.
UNITS = {"short", "percentunit", "bytes", "s", "watt", "celsius", "hertz", "Bps", "cps", "ops", "bool_yes_no"}
each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def generate(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "dashboards", *arguments], cwd=REPOSITORY, capture_output=True, text=True
    )


def overrides(panel, kind):
    entries = panel["fieldConfig"]["overrides"]
    return {e["matcher"]["options"]: p["value"] for e in entries for p in e["properties"] if p["id"] == kind}


def variables(board):
    return {variable["name"] for variable in board["templating"]["list"]}


def test_the_committed_files_are_current():
    checked = generate("--check")
    assert (checked.returncode, checked.stderr) == (0, "")


def test_the_check_notices_a_changed_and_a_leftover_file(tmp_path):
    assert generate("--root", tmp_path).returncode == 0
    (tmp_path / "helm/npu-observe/files/rules.yaml").write_text("groups: []\n")
    (tmp_path / "dashboards/grafana/old.json").write_text("{}")
    checked = generate("--check", "--root", tmp_path)
    assert (checked.returncode, len(checked.stderr.splitlines())) == (1, 2)


def test_prometheus_accepts_the_scrape_configuration_and_its_rules():
    subprocess.run(
        [require("promtool"), "check", "config", REPOSITORY / "dashboards/scrape-config.yaml"], check=True
    )


def test_uids_are_stable():
    assert set(BOARDS) == {
        f"npu-observe-{name}" for name in ("fleet", "node", "tenants", "allocations", "training", "rollout")
    }


def test_queries_and_alerts_name_only_metrics_that_exist():
    known = {line.split()[0] for line in (REPOSITORY / "tests/metrics/names.txt").read_text().splitlines()}
    families = (each for module in (metrics, group_metrics, policy_metrics) for each in vars(module).values())
    known |= {each.name for each in families if isinstance(each, Family)}
    text = json.dumps(BOARDS) + (REPOSITORY / "dashboards/rules.yaml").read_text()
    assert {name.removesuffix("_bucket") for name in re.findall(r"(?<![\w:])npu_\w+", text)} <= known


@each_board
def test_panels_have_a_known_type_a_description_units_and_the_chosen_data_source(board):
    for panel in board["panels"]:
        assert panel["type"] in ("stat", "timeseries", "table")
        assert panel["description"]
        assert {each["datasource"]["uid"] for each in (panel, *panel["targets"])} == {"${datasource}"}
        if panel["type"] == "table":
            options = panel["transformations"][1]["options"]
            shown = {
                title
                for field, title in options["renameByName"].items()
                if field not in options["excludeByName"]
            }
            assert {title for title, unit in overrides(panel, "unit").items() if unit in UNITS} == shown
        else:
            assert panel["fieldConfig"]["defaults"]["unit"] in UNITS


@each_board
def test_panels_fill_the_grid_without_overlap(board):
    boxes = [panel["gridPos"] for panel in board["panels"]]
    cells = [
        c
        for b in boxes
        for c in itertools.product(range(b["x"], b["x"] + b["w"]), range(b["y"], b["y"] + b["h"]))
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(boxes[-1]["y"] + boxes[-1]["h"])))
    assert len({panel["id"] for panel in board["panels"]}) == len(boxes)


@each_board
def test_links_lead_to_dashboards_and_variables_that_exist(board):
    assert set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(board))) <= variables(board)
    urls = [
        link["url"] for p in board["panels"] for links in overrides(p, "links").values() for link in links
    ]
    drill_downs = [
        re.match(r"/d/([\w-]+)\?var-(\w+)=.*__url_time_range", url) for url in urls if url.startswith("/d/")
    ]
    assert drill_downs
    assert all(link[2] in variables(BOARDS[link[1]]) for link in drill_downs)

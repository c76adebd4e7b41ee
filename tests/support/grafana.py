"""Grafana's own transformations, from npm."""

import json
import subprocess

from tests.support import tools

DIRECTORY = tools.REPOSITORY / "tests/dashboards/grafana"


def shown(panels):
    """Takes pairs of a table panel and its series by refId. Returns their frames, and Grafana's units."""
    node = tools.require("node")
    if not (DIRECTORY / "node_modules/@grafana/data").exists():
        tools.unavailable(
            "Grafana's packages are not installed; run `npm install` in tests/dashboards/grafana"
        )
    given = json.dumps([{"panel": panel, "answers": answers} for panel, answers in panels])
    done = subprocess.run([node, DIRECTORY / "tables.cjs"], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return result["tables"], set(result["units"])

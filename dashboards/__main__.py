"""Write the dashboards and rules, here and in the chart."""

import argparse
import json
import sys
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import alerts, allocations, fleet, group_queries, node, queries, rollout, tenants, training

CHART_FILES = Path("helm/npu-observe/files")
DASHBOARD_DIRECTORIES = (Path("dashboards/grafana"), CHART_FILES / "dashboards")
RULE_FILES = (Path("dashboards/rules.yaml"), CHART_FILES / "rules.yaml")


def _rules() -> str:
    recorded = queries.RECORDED | group_queries.RECORDED
    records = [{"record": name, "expr": expr} for name, expr in recorded.items()]
    groups = [
        {"name": "npu-observe.rules", "rules": records},
        {"name": "npu-observe.alerts", "rules": [alert.rule() for alert in alerts.ALERTS]},
    ]
    text = yaml.safe_dump({"groups": groups}, sort_keys=False, width=110)
    return f"# Written by `python -m dashboards`; edit dashboards/alerts.py or queries.py instead.\n{text}"


def generated() -> dict[Path, str]:
    files = dict.fromkeys(RULE_FILES, _rules())
    for name, module in (
        ("fleet", fleet),
        ("node", node),
        ("tenants", tenants),
        ("allocations", allocations),
        ("training", training),
        ("rollout", rollout),
    ):
        text = json.dumps(module.build(), cls=JSONEncoder, indent=1, sort_keys=True) + "\n"
        files |= {directory / f"{name}.json": text for directory in DASHBOARD_DIRECTORIES}
    return files


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m dashboards", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the checkout")
    args = parser.parse_args()
    wanted = {args.root / path: text for path, text in generated().items()}
    present = {path for directory in DASHBOARD_DIRECTORIES for path in (args.root / directory).glob("*.json")}
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    stale += sorted(present - wanted.keys())
    for path in stale:
        if args.check:
            print(f"{path} is stale; run `python -m dashboards`", file=sys.stderr)
        elif path in wanted:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(wanted[path])
        else:
            path.unlink()
    return 1 if args.check and stale else 0


if __name__ == "__main__":
    sys.exit(main())

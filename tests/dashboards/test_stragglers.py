"""The recording rule and `top` must name the same stragglers."""

import random
import subprocess

import yaml

from dashboards.group_queries import STRAGGLER
from dra.policy.stragglers import Pace, stragglers
from tests.support.tools import REPOSITORY, require


def series(name, value, **labels):
    written = ",".join(f'{key}="{text}"' for key, text in labels.items())
    return {"series": f"{name}{{{written}}}", "values": value if isinstance(value, str) else f"{value}x2"}


def made_up_group(chance):
    def mostly(usual, *others):
        return usual if chance.random() < 0.7 else chance.choice(others)

    use = chance.choice((0, 0.5, 0.875))
    return {
        rank: Pace(
            mostly(use, 0, 0.0625, 0.25, 0.625, 1, None),
            mostly(1800, 800, 1610, 1630, None),
            mostly(200, 100, 0, None),
        )
        for rank in range(chance.randint(1, 7))
    }


def test_the_rule_agrees_with_the_policy(tmp_path):
    chance, inputs, expected = random.Random(14), [], []
    for number in range(120):
        group, paces = {"namespace": "lab", "group": f"g{number}"}, made_up_group(chance)
        is_running = number % 10 > 0
        inputs.append(series("npu_group_phase", int(is_running), phase="Running", **group))
        apart = stragglers(paces) if is_running else {}
        for rank, pace in paces.items():
            chip = {"node": f"n{number}", "device": f"npu-{rank}"}
            member = group | chip | {"rank": rank, "pod": f"p{rank}"}
            inputs.append(series("npu_group_member_info", 1, **member))
            speed = pace.link_bytes_per_second
            inputs += [
                series(name, "0 stale" if value is None else value, **chip, **further)
                for name, value, further in (
                    ("npu_device_utilization_ratio", pace.use, {}),
                    ("npu_device_clock_hertz", pace.clock_hertz, {"clock": "ai_core"}),
                    ("npu_roce_up", None if speed is None else int(speed > 0), {}),
                    ("npu_roce_speed_bytes_per_second", 200 if speed == 0 else speed, {}),
                )
            ]
            expected += [
                series(STRAGGLER, 1, signal=each, **member)["series"] for each in apart.get(rank, ())
            ]
    assert all(sum(f'"{signal}"' in each for each in expected) > 10 for signal in ("use", "clock", "link"))
    samples = [{"labels": each, "value": 1} for each in expected]
    check = {"expr": STRAGGLER, "eval_time": "2m", "exp_samples": samples}
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    path = tmp_path / "test.yaml"
    path.write_text(
        yaml.safe_dump({"rule_files": [str(REPOSITORY / "dashboards/rules.yaml")], "tests": [test]})
    )
    result = subprocess.run([require("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

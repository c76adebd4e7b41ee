"""Helm refuses the configuration and templates that the daemon would, and no others that it once took."""

import copy
import json
import random

import pytest
import yaml

from dra.util.errors import InputError
from tests.support import chart
from tests.support.chart import RefusedError, of_kind, render
from tests.support.config_files import load_config, load_templates

TEMPLATE = {"name": "vir05_1c_8g", "aiCore": 5, "aiCpu": 1, "memoryMi": 8192}
CHIP = {"chipName": "910B4", "totalAiCore": 20, "totalAiCpu": 7, "totalMemoryMi": 32768}
CAPABILITIES = {"chips": [{**CHIP, "templates": [TEMPLATE, {**TEMPLATE, "name": "vir10", "aiCore": 10}]}]}
CONFIG = {
    "nodes": {"node-a": [{"physicalId": 0, "vnpuMode": "soft", "schedulingPolicy": "elastic"}]},
    "softShareMounts": [{"hostPath": "/a", "containerPath": "/b", "options": ["ro"]}],
    "health": {"unhealthyAfter": 2, "faultLevels": {"80E18402": "ignore"}},
}
HEALTH = {
    "faultEvents": False,
    "doubleBitErrors": {"enabled": True, "errors": 2},
    "roceLink": {"enabled": True, "downSeconds": 0, "upSeconds": 31622400},
    "flapping": {"enabled": False, "faults": 3, "linkFaults": 5, "windowSeconds": 1, "releaseSeconds": 0},
}
NUMBERS = [
    0,
    1,
    7,
    8,
    20,
    21,
    1000,
    1001,
    1023,
    1024,
    1025,
    2**24,
    2**24 + 1,
    -1,
    1.5,
    2.0,
    "5",
    "0x5",
    "1e1",
]
WORDS = ["", " ", "null", "nUll", "no", "Hard", "fixed_share", "/", "/a\tb", "/é ", "a" * 31, "a" * 32, "9x"]
ODD = [None, True, [], {}, ["a"], {"a": 1}]
FLOW = "chips: [{chipName: a, totalAiCore: 9, totalAiCpu: 7, templates: [%s]}]"
SIZES = "aiCpu: 1, memoryMi: 1"
GOOD = yaml.safe_dump(CAPABILITIES)


def daemon_refusal(objects, directory):
    """Why the daemon would refuse the rendered ConfigMaps, or None."""
    maps = of_kind(objects, "ConfigMap")
    for name, text in (maps["npu-observe-modes"]["data"] | maps["npu-observe-templates"]["data"]).items():
        (directory / name).write_text(text)
    try:
        load_config(directory / "dra.config", "node-a")
        load_templates(directory / "capabilities.yaml")
    except InputError as error:
        return str(error)
    return None


def rendered(values, **options):
    """The chart's objects, or the text of Helm's refusal."""
    try:
        return render(values, **options)
    except RefusedError as refusal:
        return str(refusal)


def agreed(values, directory):
    """Check that Helm and the daemon agree on these values, and return whether they are accepted."""
    result = rendered(values)
    if not isinstance(result, str):
        assert daemon_refusal(result, directory) is None, values
        return True
    assert "error calling" not in result, f"{values}: the refusal names no cause"
    released = rendered(values, directory=chart.released())
    assert isinstance(released, str) or daemon_refusal(released, directory), (
        f"{values} worked before: {result}"
    )
    return False


def places(tree):
    """Each (container, key) of a tree."""
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutated(tree, rng):
    tree = copy.deepcopy(tree)
    parent, key = rng.choice(list(places(tree)))
    change = rng.choice(["value", "value", "value", "shape", "drop", "copy", "rename"])
    if change == "drop":
        del parent[key]
    elif change in ("value", "shape"):
        alike = NUMBERS if isinstance(parent[key], int) else WORDS
        parent[key] = rng.choice(alike if change == "value" else ODD)
    elif isinstance(parent, list):
        parent.append(copy.deepcopy(parent[key]))
    else:
        spelling = rng.choice([f"{key}s", f"{key}_", f" {key}", key.upper()])
        parent[spelling] = copy.deepcopy(parent[key]) if change == "copy" else parent.pop(key)
    return tree


def under_openfuyaos_key(config):
    theirs = {key: config.pop(key) for key in ("nodes", "softShareMounts") if key in config}
    return config | {"npuDraPlugin": theirs}


FORMS = {
    "config": (CONFIG, dict),
    "npuDraPlugin": (CONFIG, under_openfuyaos_key),
    "object": (CAPABILITIES, lambda tree: {"chipCapabilities": tree}),
    "yaml": (CAPABILITIES, lambda tree: {"chipCapabilities": yaml.safe_dump(tree, allow_unicode=True)}),
    "json": (CAPABILITIES, lambda tree: {"chipCapabilities": json.dumps(tree)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_helm_and_the_daemon_agree_on_random_mistakes(form, tmp_path):
    (tree, as_values), rng = FORMS[form], random.Random(form)
    assert {agreed(as_values(mutated(tree, rng)), tmp_path) for _ in range(25)} == {True, False}


def test_helm_takes_each_health_threshold_exactly_where_the_daemon_does(tmp_path):
    assert daemon_refusal(render({"health": HEALTH}), tmp_path) is None
    for rule in ("doubleBitErrors", "roceLink", "flapping"):
        for key in [*HEALTH[rule].keys() - {"enabled"}, "misspelt"]:
            for number in (-1, 0, 31622401) if "Seconds" in key else (0, 1001):
                values = {"health": {rule: {key: number}}}
                (tmp_path / "config").write_text(json.dumps(values))
                if isinstance(rendered(values), str):
                    with pytest.raises(InputError, match=key):
                        load_config(tmp_path / "config", "node-a")
                else:
                    load_config(tmp_path / "config", "node-a")


def saved_config_map(text):
    return yaml.safe_dump({"kind": "ConfigMap", "data": {"capabilities.yaml": text}})


def named_templates(count):
    return FLOW % ", ".join(f"{{name: t{number}, aiCore: 1, {SIZES}}}" for number in range(count))


def merged(template):
    return FLOW % f"&first {{name: a, aiCore: 1, {SIZES}}}, {template}"


TEXTS = {
    "misspelt key": (GOOD.replace("totalAiCore", "totalAiCores"), False),
    "key twice": (GOOD + "  totalAiCpu: 6\n", False),
    "key in two spellings": (GOOD + "  total_ai_cpu: 6\n", False),
    "chip twice": (yaml.safe_dump({"chips": [CHIP, {**CHIP, "chipName": "910b4"}]}), False),
    "two documents": (f"{GOOD}---\n{GOOD}", False),
    "empty documents around": (f"%YAML 1.1\n---\n# none\n---\n{GOOD}...\n---\n", True),
    "only a comment": ("# chips: [\n", True),
    "saved on Windows": ("\ufeff" + GOOD.replace("\n", "\r\n"), True),
    "saved ConfigMap": (saved_config_map(GOOD), True),
    "mistake in a saved ConfigMap": (saved_config_map(GOOD.replace("aiCpu: 1", "aiCpu: 8")), False),
    "too deep": (saved_config_map(GOOD) + "metadata: " + "[" * 16 + "]" * 16, False),
    "deep": (saved_config_map(GOOD) + "metadata: " + "[" * 15 + "]" * 15, True),
    "too large": (GOOD + "#" * 2**20, False),
    "ten templates": (named_templates(10), True),
    "eleven templates": (named_templates(11), False),
    "merge": (merged("{<<: *first, name: b}"), True),
    "merge that repeats the name": (merged("{<<: [*first], aiCore: 2}"), False),
    "name that YAML takes for false": (FLOW % f"{{name: no, aiCore: 1, {SIZES}}}", True),
    "no name": (FLOW % f"{{name: Null, aiCore: 1, {SIZES}}}", False),
    **{
        f"{number} cores of 9": (FLOW % f"{{name: a, aiCore: {number}, {SIZES}}}", accepted)
        for numbers, accepted in (("09|+9.|0_9|.9e1|\uff19|!!int 9", True), ("010|0x9|9_|true|.inf", False))
        for number in numbers.split("|")
    },
}


@pytest.mark.parametrize("name", TEXTS)
def test_helm_reads_the_text_as_the_daemon_does(name, tmp_path):
    text, accepted = TEXTS[name]
    assert agreed({"chipCapabilities": text}, tmp_path) == accepted


@pytest.mark.parametrize("helm", ["helm", "helm4"])
@pytest.mark.parametrize(
    ("values", "words"),
    [
        (
            {"chipCapabilities": TEXTS["misspelt key"][0]},
            "chips[0]: totalAiCores is an unknown key; use chipName",
        ),
        (
            {"chipCapabilities": TEXTS["010 cores of 9"][0]},
            'templates[0].aiCore: "010" is not a whole number',
        ),
        ({"nodes": {"node-a": [], "Node-A": None}}, '"Node-A" and "node-a"'),
        ({"npuDraPlugin": {"nodes": {"node-a": [], "node-a ": []}}}, "the same node"),
        ({"nodes": {"nUll": []}}, "is not a node's name"),
        ({"softShareMounts": [{"hostPath": "/a\nb", "containerPath": "/b"}]}, "cannot be printed"),
        (
            {"softShareMounts": [{"hostPath": "/a", "containerPath": "/b", "options": ["nUll"]}]},
            "mount option",
        ),
        ({"nodes": {f"{number}{'n' * 100}": [] for number in range(10_000)}}, "limit of 1 MiB"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(values, words, helm):
    with pytest.raises(RefusedError) as refusal:
        render(values, helm=helm)
    assert words in str(refusal.value)

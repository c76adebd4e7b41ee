import codecs

import pytest

from dra.model.container_edits import Mount
from dra.model.devices import MIB, Mode, Partitioning, Policy, Template
from dra.policy.config import ChipEntry, Config
from dra.util.errors import InputError
from tests.support.config_files import load_config, load_templates

CONFIG = """\
softShareMounts:
- hostPath: /opt/xpu/bin/enpu-monitor
  containerPath: /opt/enpu/vcann-rt/tools/enpu-monitor
  options: [ro, rbind]
nodes:
  worker-1:
  - physicalId: 0   # the first
    vnpuMode: hard
  - physicalId: 10
    vnpuMode: soft
    schedulingPolicy: fixed-share
  worker-2:
"""
EXPECTED = Config(
    {0: ChipEntry(Mode.HARD, None), 10: ChipEntry(Mode.SOFT, Policy.FIXED_SHARE)},
    (Mount("/opt/enpu/vcann-rt/tools/enpu-monitor", "/opt/xpu/bin/enpu-monitor", ("ro", "rbind")),),
)
INDENTED = "".join(f"    {line}\n" for line in CONFIG.splitlines())
TEMPLATES = """\
chips:
  - chipName: 310P3
    totalAiCore: 8
    totalAiCpu: "7"
    totalMemoryMi: 21525
    templates:
      - { name: vir01, aiCore: 1, aiCPU: 1, memoryMi: 3072 }
"""


def saved(tmp_path, content):
    path = tmp_path / "file.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CONFIG,
        codecs.BOM_UTF8 + CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.encode("utf-16"),
        CONFIG.replace("the first", "第一").encode("gbk"),
        CONFIG.replace("soft\n", "Soft\n")
        .replace("fixed-share", "FIXED_SHARE")
        .replace("worker-1", "Worker-1"),
        CONFIG.replace("Id: 10", "ID: '10'"),
        CONFIG.replace("Id: 10", "Id: 010"),
        CONFIG.replace("hard\n", 'hard\n    schedulingPolicy: ""\n'),
        CONFIG.replace("[ro, rbind]", "[ro]"),
        f"---\n{CONFIG}---\n",
        INDENTED,
        f"apiVersion: v1\nkind: ConfigMap\ndata:\n  dra.config: |\n{INDENTED}",
        CONFIG.replace("worker-1:", "other: &same").replace("worker-2:", "worker-1: *same"),
    ],
    ids=range(13),
)
def test_a_config_is_read_as_people_save_it(tmp_path, content):
    assert load_config(saved(tmp_path, content), "worker-1") == EXPECTED


@pytest.mark.parametrize("content", ["", "\n# nothing\n", "{}", "nodes:\n", "null", codecs.BOM_UTF8])
def test_an_empty_file_sets_nothing(tmp_path, content):
    assert load_config(saved(tmp_path, content), "worker-1") == Config()


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(30)
)
BROKEN = {
    ":5: node: unknown key; did you mean nodes?": CONFIG.replace("nodes:", "node:"),
    ":8: nodes.worker-1[0].vnpuMode: 'hrad' is not valid; did you mean hard?": CONFIG.replace("hard", "hrad"),
    "physicalId: '-1' is not a number from 0 to 1023": CONFIG.replace("Id: 10", "Id: -1"),
    "physicalId: 1.5 is not a whole number": CONFIG.replace("Id: 10", "Id: 1.5"),
    "chip 0 is listed twice": CONFIG.replace("Id: 10", "Id: 0"),
    ":7: nodes.worker-1[0].vnpuMode: missing": CONFIG.replace("    vnpuMode: hard\n", ""),
    "nodes.worker-1: appears twice": CONFIG.replace("worker-2", "worker-1"),
    "nodes.worker-2: expected a list": CONFIG + "    physicalId: 0\n",
    "hostPath: write an absolute path": CONFIG.replace("/opt/xpu", "opt/xpu"),
    "indent with spaces, not tabs": CONFIG.replace("    vnpuMode", "\tvnpuMode"),
    "a second document starts here": f"{CONFIG}---\n{CONFIG}",
    "a fault code is hexadecimal": "health: {faultLevels: {oops: fail}}",
    "top level: expected `key: value` lines": "soft",
    "not text": b"\x7fELF\0\0",
    "limit of 1 MiB": "#" * (1024 * 1024 + 1),
    "limit of 16 levels": "[" * 100_000,
    "limit of 200000 values": BOMB,
    "contains itself": "nodes: &a {<<: *a}",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_mistake_is_named_with_its_file_and_place(tmp_path, message):
    path = saved(tmp_path, BROKEN[message])
    with pytest.raises(InputError) as error:
        load_config(path, "another-node")
    assert str(error.value).startswith(str(path))
    assert message in str(error.value)


def test_templates_are_read_by_chip_name(tmp_path):
    expected = Partitioning(8, 7, (Template("vir01", 1, 1, 3072 * MIB),))
    assert load_templates(saved(tmp_path, TEMPLATES)) == {"310p3": expected}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("aiCore: 1", "aiCore: 9", r"templates\[0\].aiCore: '9' is not a number from 1 to 8"),
        ("vir01", "'vir01 -v 65535'", "letters, digits and underscores"),
        ("memoryMi: 3072", "memory: 3072", "did you mean memoryMi"),
    ],
)
def test_a_bad_template_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load_templates(saved(tmp_path, TEMPLATES.replace(old, new)))


def test_two_entries_for_one_node_are_refused(tmp_path):
    with pytest.raises(InputError, match="node node-a is listed twice"):
        load_config(saved(tmp_path, "nodes: {node-a: [], Node-A: []}"), "node-b")

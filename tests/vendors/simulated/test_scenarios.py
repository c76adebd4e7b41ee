import re
from pathlib import Path

import pytest

from dra.hardware.backend import HardwareOptions
from dra.model.devices import MIB
from dra.util.errors import BusyError, InputError, NotAttemptedError
from dra.vendors.registry import hardware_client
from dra.vendors.simulated.parsing import parse_scenario
from dra.vendors.simulated.scenario import DeclaredProcess
from dra.vendors.simulated.source import load

ROOT = Path(__file__).parents[3]
WRITTEN = [path.read_text() for path in sorted(ROOT.glob("examples/scenarios/*.yaml"))] + re.findall(
    r"```yaml\n(.*?)```", (ROOT / "docs/simulation.md").read_text(), re.DOTALL
)


@pytest.mark.parametrize("text", WRITTEN, ids=range(len(WRITTEN)))
def test_examples_and_docs_are_valid_scenarios(text):
    assert parse_scenario(text, "example").chips != {}


def test_the_narrower_selection_wins_and_phases_replace_each_other():
    text = """
    chips: {npu-1: {load: 0.1}, 0-3: {load: 20%, health: Warning}, all: {load: 1}}
    phases: [{after: 1m}, {after: 30, chips: {all: {load: 0}}}]
    repeat: 90s
    """
    scenario = parse_scenario(text, "s")
    assert [scenario.behaviour(number, 0).load for number in (0, 1, 4)] == [0.2, 0.1, 1]
    assert [scenario.behaviour(1, at).load for at in (29, 30, 60, 121)] == [0.1, 0, 0.1, 0]
    assert scenario.behaviour(1, 30).health == "warning"


def test_values_are_read_as_people_write_them():
    text = f"""
    Model: 310p3
    chips:
      0:
        fault_codes: [80E18402, 0x81078603, 81078605]
        processes: [{{pid: 7, memory: 1.5 GiB, pod-uid: u, containerID: "containerd://{"AB" * 32}"}}]
    """
    behaviour = parse_scenario(text, "s").behaviour(0, 0)
    assert behaviour.fault_codes == (0x80E18402, 0x81078603, 0x81078605)
    assert behaviour.processes == (DeclaredProcess(7, 1536 * MIB, "u", "ab" * 32),)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("modle: 910C", "s:1: modle: unknown key; did you mean model"),
        ("count: 17", "from 0 to 16"),
        ("chips: {8: {}}", "no such chip; this node has 8"),
        ("chips: {3-1: {}}", "name chips as"),
        ("chips: {0: {load: 80}}", "chips.0.load: '80' is not a fraction"),
        ("chips: {0: {memoryUsed: 33Gi}}", "up to the chip's 32768Mi"),
        ("chips: {0: {calls: {raed: hang}}}", "did you mean read"),
        ("chips: {0: {vnpus: [vir04]}}", "'vir04' is not valid"),
        ("chips: {0: {vnpus: [vir10_4c_16g_m, vir10_4c_16g_m]}}", "need more than"),
        ("chips: {1: {vnpus: [{template: vir05_1c_8g, id: 100}]}}", "from 116 to 131"),
        ("missingFiles: [libvruntim.so]", "did you mean libvruntime.so"),
        ("{phases: [{after: 2m}], repeat: 1m}", "would never start"),
    ],
)
def test_a_mistake_is_named(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_scenario(text, "s")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("910B4:0", "from 1 to 16"), ("910B4:x", "from 1 to 16"), ("H100:8", "the models are")],
)
def test_a_bad_preset_is_named(name, complaint):
    with pytest.raises(InputError, match=complaint):
        load(HardwareOptions(simulate=name))


async def test_a_broken_edit_keeps_the_last_good_scenario_also_for_fresh_workers(tmp_path, caplog):
    path = tmp_path / "scenario.yaml"
    path.write_text("")
    hardware = hardware_client(HardwareOptions(simulate=str(path), state_dir=tmp_path / "none"))
    chip = (await hardware.discover()).devices[0]
    path.write_text("chips: {0: {temperature: 91}}")
    assert (await hardware.read(chip)).temperature_celsius == 91
    path.write_text("chips: {0: {temperature: hot}}")
    await hardware.discover()
    assert (await hardware.read(chip)).temperature_celsius == 91
    await hardware.close()
    (message,) = caplog.messages
    assert "chips.0.temperature" in message


@pytest.mark.timeout(60)
@pytest.mark.parametrize("filler", ["1", " ", "1.", "a"])
@pytest.mark.parametrize(
    "template",
    [
        *(f"{key}: @" for key in ("repeat", "count", "model", "driverVersion", "dieMode")),
        *(f"chips: {{0: {{{key}: @}}}}" for key in ("load", "memoryUsed", "temperature", "crcErrors")),
        "chips: {0: {faultCodes: [@]}}",
        "chips: {0: {processes: [{pid: 1, memory: 1, containerId: @}]}}",
        "chips: {? @ : {}}",
        "missingFiles: [@]",
        "? @",
    ],
)
def test_a_very_long_value_is_refused_wherever_it_stands(template, filler):
    with pytest.raises(InputError, match=r"^long\.yaml:1: "):
        parse_scenario(template.replace("@", f'"1{filler * 200_000}x1"'), "long.yaml")


@pytest.mark.parametrize("text", ["vnpuSupport: false", "chips: {0: {dead: true}}"])
def test_a_910cs_keys_are_refused_for_another_model(text):
    with pytest.raises(InputError, match="only a 910C"):
        parse_scenario(text, "scenario.yaml")


async def test_a_simulated_910c_has_the_real_drivers_limits(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text(
        "{model: 910C, count: 8, vnpuSupport: false, chips: {5: {dead: true}, 0: {calls: {read: busy}}}}"
    )
    hardware = hardware_client(HardwareOptions(simulate=str(path), state_dir=tmp_path))
    try:
        devices = (await hardware.discover()).devices
        assert [(await hardware.read(devices[die])).health for die in (4, 5)] == ["ok", "critical"]
        assert [bool(device.reset_group) for device in devices] == [True] * 4 + [False] * 4
        assert [[limit.mode for limit in devices[die].unusable] for die in (0, 4)] == [
            ["hard"],
            ["hard", "soft"],
        ]
        with pytest.raises(NotAttemptedError, match="npu-5 is dead"):
            await hardware.set_shared(devices[4], True)
        with pytest.raises(BusyError):
            await hardware.read(devices[0])
    finally:
        await hardware.close()
    root = tmp_path / "simulated/root"
    assert "address_7=240.0.0.8\n" in (root / "etc/hccn.conf").read_text()
    assert "=/usr/local/Ascend\n" in (root / "etc/ascend_install.info").read_text()
    assert (root / "usr/local/Ascend/driver/tools/hccn_tool").stat().st_mode & 0o111

"""Parses the operator's two files, which are openFuyao's `dra.config` and `capabilities.yaml`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from dra.model.allocations import SharingMode
from dra.model.container_edits import Mount
from dra.model.devices import MIB, Mode, Partitioning, Policy, Template
from dra.model.readings import FaultLevel
from dra.util.yaml_schema import Value, parse_document

MODE_LABEL = "vnpu-mode"
POLICY_LABEL = "schedulingPolicy"
_MAX_SECONDS = 366 * 24 * 3600
MAX_TEMPLATES = 10  # a capacity takes ten valid values


@dataclass(frozen=True, slots=True)
class DoubleBitRule:
    """Withholds a chip that has this many new uncorrectable memory errors."""

    enabled: bool = True
    errors: int = 1


@dataclass(frozen=True, slots=True)
class LinkRule:
    """Withholds a chip whose RoCE link stays down. The times are MindCluster's."""

    enabled: bool = True
    down_seconds: int = 20
    up_seconds: int = 60


@dataclass(frozen=True, slots=True)
class FlappingRule:
    """Keeps out a chip that fails again and again. The numbers are MindCluster's."""

    enabled: bool = True
    faults: int = 3
    link_faults: int = 5
    window_seconds: int = 24 * 3600
    release_seconds: int = 48 * 3600  # 0: only a person releases the chip


@dataclass(frozen=True, slots=True)
class HealthRules:
    """The `health` section of the configuration."""

    unhealthy_after: int = 2  # samples in a row
    healthy_after: int = 3
    fault_levels: Mapping[int, FaultLevel] = field(default_factory=dict)
    fault_events: bool = True
    double_bit: DoubleBitRule = DoubleBitRule()
    link: LinkRule = LinkRule()
    flapping: FlappingRule = FlappingRule()


@dataclass(frozen=True, slots=True)
class ChipEntry:
    """The mode that the configuration gives one chip."""

    mode: Mode
    policy: Policy | None


@dataclass(frozen=True, slots=True)
class Config:
    """The parts of the configuration file that apply to this node."""

    chips: Mapping[int, ChipEntry] = field(default_factory=dict)  # this node's, by physical id
    soft_mounts: tuple[Mount, ...] = ()
    health: HealthRules = HealthRules()
    node_names: tuple[str, ...] = field(default=(), compare=False)  # all that have an entry


@dataclass(frozen=True, slots=True)
class LabelDefaults:
    """What the node's labels choose for chips that the config file leaves out."""

    mode: Mode = Mode.FULL
    policy: Policy = Policy.ELASTIC


@dataclass(frozen=True, slots=True)
class Configuration:
    """All of the operator's choices: the two files and the node's labels."""

    config: Config = Config()
    templates: Mapping[str, Partitioning] = field(default_factory=dict)
    defaults: LabelDefaults = LabelDefaults()


def configured_sharing(physical_id: int, config: Config, defaults: LabelDefaults) -> SharingMode:
    entry = config.chips.get(physical_id) or ChipEntry(defaults.mode, None)
    return SharingMode(entry.mode, (entry.policy or defaults.policy) if entry.mode is Mode.SOFT else None)


def read_labels(labels: Mapping[str, str]) -> LabelDefaults:
    mode, policy = (
        Value.of_text("node label", key, labels.get(key, "")) for key in (MODE_LABEL, POLICY_LABEL)
    )
    return LabelDefaults(
        Mode.FULL if mode.absent else mode.choice(Mode),
        Policy.ELASTIC if policy.absent else policy.choice(Policy),
    )


def _document(text: str, source: str, config_map_key: str) -> Value:
    """Return the file's content, also if it was saved as a whole ConfigMap."""
    document = parse_document(text, source)
    top = document.entries()
    if "kind" in top and "data" in top and (inner := top["data"].entries().get(config_map_key)):
        return parse_document(inner.text(), f"{source}[{config_map_key}]")
    return document


def parse_config(text: str, source: str, node: str) -> Config:
    """Every node's entry is checked, so that a mistake shows on the first node to read it."""
    top = _document(text, source, "dra.config").fields("nodes", "softShareMounts", "health")
    nodes: dict[str, dict[int, ChipEntry]] = {}
    for name, value in top["nodes"].entries().items():
        if name.lower() in nodes:
            value.fail(f"node {name.lower()} is listed twice, in different letter case; keep one entry")
        nodes[name.lower()] = _chips(value)
    mounts = tuple(map(_mount, top["softShareMounts"].items()))
    return Config(nodes.get(node, {}), mounts, _rules(top["health"]), tuple(nodes))


def _chips(value: Value) -> dict[int, ChipEntry]:
    chips: dict[int, ChipEntry] = {}
    for item in value.items():
        entry = item.fields("physicalId", "vnpuMode", "schedulingPolicy")
        physical_id = entry["physicalId"].integer(0, 1023)
        if physical_id in chips:
            entry["physicalId"].fail(f"chip {physical_id} is listed twice; keep one entry")
        policy = entry["schedulingPolicy"]
        is_blank = policy.absent or not policy.text()
        chips[physical_id] = ChipEntry(
            entry["vnpuMode"].choice(Mode), None if is_blank else policy.choice(Policy)
        )
    return chips


def _mount(value: Value) -> Mount:
    entry = value.fields("hostPath", "containerPath", "options")
    for key in ("hostPath", "containerPath"):
        if not entry[key].text().startswith("/") or not entry[key].text().isprintable():
            entry[key].fail("write an absolute path, starting with /")
    options = tuple(option.text() for option in entry["options"].items()) or ("ro",)
    if not {"bind", "rbind"} & set(options):  # the runtime adds neither by itself
        options += ("rbind",)
    return Mount(entry["containerPath"].text(), entry["hostPath"].text(), options)


def _rules(value: Value) -> HealthRules:
    entry = value.fields(
        "unhealthyAfter",
        "healthyAfter",
        "faultLevels",
        "faultEvents",
        "doubleBitErrors",
        "roceLink",
        "flapping",
    )
    levels = {}
    for code, level in entry["faultLevels"].entries().items():
        if not re.fullmatch(r"(0[xX])?[0-9a-fA-F]{1,16}", code):
            level.fail("a fault code is hexadecimal, such as 80E18402")
        levels[int(code, 16)] = level.choice(FaultLevel)
    usual = HealthRules()
    memory = entry["doubleBitErrors"].fields("enabled", "errors")
    link = entry["roceLink"].fields("enabled", "downSeconds", "upSeconds")
    flapping = entry["flapping"].fields("enabled", "faults", "linkFaults", "windowSeconds", "releaseSeconds")
    return HealthRules(
        _integer(entry["unhealthyAfter"], usual.unhealthy_after, 1, 1000),
        _integer(entry["healthyAfter"], usual.healthy_after, 1, 1000),
        levels,
        _is_on(entry["faultEvents"]),
        DoubleBitRule(
            _is_on(memory["enabled"]), _integer(memory["errors"], usual.double_bit.errors, 1, 1000)
        ),
        LinkRule(
            _is_on(link["enabled"]),
            _integer(link["downSeconds"], usual.link.down_seconds, 0, _MAX_SECONDS),
            _integer(link["upSeconds"], usual.link.up_seconds, 0, _MAX_SECONDS),
        ),
        FlappingRule(
            _is_on(flapping["enabled"]),
            _integer(flapping["faults"], usual.flapping.faults, 1, 1000),
            _integer(flapping["linkFaults"], usual.flapping.link_faults, 1, 1000),
            _integer(flapping["windowSeconds"], usual.flapping.window_seconds, 1, _MAX_SECONDS),
            _integer(flapping["releaseSeconds"], usual.flapping.release_seconds, 0, _MAX_SECONDS),
        ),
    )


def _is_on(value: Value) -> bool:
    return value.absent or value.flag()


def _integer(value: Value, default: int, low: int, high: int) -> int:
    return default if value.absent else value.integer(low, high)


def parse_templates(text: str, source: str) -> dict[str, Partitioning]:
    """Return the templates by chip name, in lower case."""
    chips: dict[str, Partitioning] = {}
    for item in _document(text, source, "capabilities.yaml").fields("chips")["chips"].items():
        chip = item.fields("chipName", "totalAiCore", "totalAiCpu", "totalMemoryMi", "templates")
        name = chip["chipName"].text().lower()
        if name in chips:
            chip["chipName"].fail("this chip is listed twice; keep one entry")
        cores, cpus = chip["totalAiCore"].integer(1, 1024), chip["totalAiCpu"].integer(1, 1024)
        if not chip["totalMemoryMi"].absent:  # checked only: the chip's own figure is the true one
            chip["totalMemoryMi"].integer(1, 2**24)
        chips[name] = Partitioning(cores, cpus, _templates(chip["templates"], cores, cpus))
    return chips


def _templates(value: Value, cores: int, cpus: int) -> tuple[Template, ...]:
    templates: dict[str, Template] = {}
    for item in value.items():
        entry = item.fields("name", "aiCore", "aiCpu", "memoryMi")
        name = entry["name"].text()
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,30}", name):
            entry["name"].fail("use up to 31 letters, digits and underscores, such as vir05_1c_8g")
        if name in templates:
            entry["name"].fail(f"{name} is listed twice; keep one entry")
        sizes = entry["aiCore"].integer(1, cores), entry["aiCpu"].integer(1, cpus)
        templates[name] = Template(name, *sizes, entry["memoryMi"].integer(1, 2**24) * MIB)
    if len(templates) > MAX_TEMPLATES:
        value.fail(f"more than the limit of {MAX_TEMPLATES} templates a chip; remove some")
    return tuple(templates.values())

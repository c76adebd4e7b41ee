"""Holds the vNPU templates that Huawei documents, for chips that do not list their own."""

from dra.model.devices import Partitioning, Template

GIB = 1024**3

# (name, AI cores, AI CPUs, nominal GiB). The first that fits a request wins, so the order is
# openFuyao's: a claim gets the same template from either driver.
_310P = (
    ("vir01", 1, 1, 3),
    ("vir02", 2, 2, 6),
    ("vir02_1c", 2, 1, 6),
    ("vir04", 4, 4, 12),
    ("vir04_3c", 4, 3, 12),
    ("vir04_3c_ndvpp", 4, 3, 12),
    ("vir04_4c_dvpp", 4, 4, 12),
)
_910_BY_CORES_AND_GIB = {
    (20, 32): (
        ("vir05_1c_8g", 5, 1, 8),
        ("vir10_3c_16g", 10, 3, 16),
        ("vir10_4c_16g_m", 10, 4, 16),
        ("vir10_3c_16g_nm", 10, 3, 16),
    ),
    (20, 64): (("vir05_1c_16g", 5, 1, 16), ("vir10_3c_32g", 10, 3, 32)),
    (24, 64): (("vir06_1c_16g", 6, 1, 16), ("vir12_3c_32g", 12, 3, 32)),
}
_ORDER = tuple(row[0] for rows in (_310P, *_910_BY_CORES_AND_GIB.values()) for row in rows)


def is_documented(name: str) -> bool:
    return name in _ORDER


def built_in(series: str, ai_cores: int | None, memory_bytes: int | None) -> Partitioning | None:
    """Choose by core count and memory: a model's name does not tell them."""
    if ai_cores is None or not memory_bytes:
        return None
    large = memory_bytes > 36 * GIB  # chips report somewhat less than their nominal size
    if series == "310P" and ai_cores == 8:
        scale = 2 if large else 1
        return Partitioning(
            8, 7, tuple(Template(name, cores, cpus, gib * scale * GIB) for name, cores, cpus, gib in _310P)
        )
    rows = _910_BY_CORES_AND_GIB.get((ai_cores, 64 if large else 32))
    if series not in ("910B", "910C") or rows is None:
        return None
    # A 32 GB part reports 6 AI CPUs whole and 7 once sliced, which its 4 + 3 pair of templates needs.
    # No set of the 64 GB templates that fits the cores takes more than 6.
    return Partitioning(
        ai_cores,
        6 if large else 7,
        tuple(Template(name, cores, cpus, gib * GIB) for name, cores, cpus, gib in rows),
    )


def from_chip(
    listed: tuple[Template, ...], ai_cores: int, ai_cpus: int | None, known: Partitioning | None
) -> Partitioning | None:
    """Use a chip's own list, in our order, with an AI CPU total that slicing does not change."""
    if not listed:
        return known
    total_cpus = known.ai_cpus if known else ai_cpus
    if total_cpus is None:
        return None
    ordered = sorted(listed, key=lambda t: _ORDER.index(t.name) if t.name in _ORDER else len(_ORDER))
    return Partitioning(ai_cores, total_cpus, tuple(ordered))

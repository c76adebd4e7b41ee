"""Works out how much of a chip is left for more hard vNPUs."""

from collections.abc import Sequence

from dra.model.claims import Share
from dra.model.devices import Mode, Partitioning
from dra.model.readings import Vnpu


def unmanaged_vnpus(vnpus: Sequence[Vnpu], shares: Sequence[Share]) -> tuple[Vnpu, ...]:
    """Return the vNPUs that none of the shares stands for."""
    hard = [share for share in shares if share.mode is Mode.HARD]
    left = [vnpu for vnpu in vnpus if vnpu.id not in {share.vnpu_id for share in hard}]
    for share in hard:  # we never learn the id of a vNPU that the runtime or another driver made
        if share.vnpu_id is None and (alike := [v for v in left if share.template in (None, v.template)]):
            left.remove(alike[0])
    return tuple(left)


def free_room(chip: Partitioning, shares: Sequence[Share], vnpus: Sequence[Vnpu]) -> Partitioning | None:
    """Return what neither a share nor an existing vNPU takes, or None if one of them has no known size."""
    sizes: dict[str | None, tuple[int, int]] = {
        vnpu.template: (vnpu.ai_cores, vnpu.ai_cpus) for vnpu in vnpus if vnpu.ai_cores and vnpu.ai_cpus
    }
    sizes.update((template.name, (template.ai_cores, template.ai_cpus)) for template in chip.templates)
    taken = [share.template for share in shares] + [vnpu.template for vnpu in unmanaged_vnpus(vnpus, shares)]
    if not set(taken) <= sizes.keys():
        return None
    cores = max(chip.ai_cores - sum(sizes[name][0] for name in taken), 0)
    cpus = max(chip.ai_cpus - sum(sizes[name][1] for name in taken), 0)
    fitting = tuple(each for each in chip.templates if each.ai_cores <= cores and each.ai_cpus <= cpus)
    return Partitioning(cores, cpus, fitting)

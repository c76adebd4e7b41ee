"""vNPUs that no claim stands for, so that the scheduler cannot know of them."""

from dra.allocation.store import ClaimStore
from dra.model.devices import Mode, Partitioning
from dra.model.readings import Vnpu
from dra.node.sampler import Sampler


class Strays:
    """Those of others, and ours whose release is deferred."""

    def __init__(self, sampler: Sampler, store: ClaimStore) -> None:
        self._sampler = sampler
        self._store = store
        self._known: dict[str, tuple[Vnpu, ...]] = {}

    def on(self, name: str) -> tuple[Vnpu, ...]:
        """A list taken while we were changing the chip would show our own as strays, so it is passed over."""
        vnpus, asked_at = self._sampler.last_vnpus.get(name, ((), 0.0))
        if not vnpus:
            self._known[name] = ()
        elif asked_at > self._store.changed_at[name]:
            records = self._store.on(name)
            if not any(record.pending and not record.releasing for record in records):
                self._known[name] = self._unclaimed(name, vnpus, {r.uid for r in records if r.releasing})
        return self._known.get(name, ())

    def _unclaimed(self, name: str, vnpus: tuple[Vnpu, ...], ended: set[str]) -> tuple[Vnpu, ...]:
        holders = self._store.holders(name)
        shares = [share for claim, share in holders if share.mode is Mode.HARD and claim.ref.uid not in ended]
        left = [vnpu for vnpu in vnpus if vnpu.id not in {share.vnpu_id for share in shares}]
        for share in shares:  # we never learn the id of one that the runtime or another driver made
            if share.vnpu_id is None and (alike := [v for v in left if share.template in (None, v.template)]):
                left.remove(alike[0])
        return tuple(left)


def room(chip: Partitioning, strays: tuple[Vnpu, ...]) -> Partitioning:
    cores, cpus = chip.ai_cores, chip.ai_cpus
    for vnpu in strays:
        template = next((each for each in chip.templates if each.name == vnpu.template), None)
        cores -= vnpu.ai_cores or (template.ai_cores if template else 0)
        cpus -= vnpu.ai_cpus or (template.ai_cpus if template else 0)
    fitting = tuple(each for each in chip.templates if each.ai_cores <= cores and each.ai_cpus <= cpus)
    return Partitioning(cores, cpus, fitting)

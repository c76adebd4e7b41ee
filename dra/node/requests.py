"""Remembers what has been asked of the node, so that it holds across restarts and API outages."""

import logging
from collections.abc import Callable
from typing import TypeVar

from dra.kube.client import Json
from dra.kube.objects import npunode
from dra.model.maintenance import NpuNodeSpec, ResetStatus
from dra.util.saved_state import SavedState
from dra.util.tasks import Signal

log = logging.getLogger(__name__)
_Value = TypeVar("_Value")


class SavedRequests:
    """Holds the NpuNode's last known spec, and how far the daemon has answered it."""

    def __init__(self, saved: SavedState, on_change: Callable[[], None]) -> None:
        self._saved = saved
        self._on_change = on_change
        self.spec = self._restored("npunode_spec", npunode.parse_spec) or NpuNodeSpec()
        # The spec whose Events have been reported.
        self.announced = self._restored("npunode_announced", npunode.parse_spec) or NpuNodeSpec()
        self.reset = self._restored("npunode_reset", npunode.parse_reset_status)
        self.spec_changed = Signal()

    def _restored(self, section: str, parse: Callable[[Json], _Value]) -> _Value | None:
        stored = self._saved.get(section)
        try:
            return parse(stored) if stored else None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            log.warning("the saved %s is unreadable (%r); taking it from the API server", section, error)
            return None

    def set_spec(self, spec: NpuNodeSpec) -> None:
        if spec != self.spec:
            self.spec = spec
            self._saved.set("npunode_spec", npunode.spec_json(spec))
            self.spec_changed()
            self._on_change()

    def set_announced(self, spec: NpuNodeSpec) -> None:
        if spec != self.announced:
            self.announced = spec
            self._saved.set("npunode_announced", npunode.spec_json(spec))

    def set_reset(self, status: ResetStatus) -> None:
        self.reset = status
        self._saved.set("npunode_reset", npunode.reset_status_json(status))
        self._on_change()

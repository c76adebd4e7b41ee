"""Releases a chip when a person makes a file with its name. Without Kubernetes there is no `uncordon`."""

import logging
import os

from dra.model.reports import Event
from dra.node.context import NodeContext

log = logging.getLogger(__name__)


class LocalRelease:
    """Whoever may write in the state directory may release a chip."""

    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._stuck: set[str] = set()  # chips whose file cannot be removed

    async def sweep(self) -> None:
        node = self._node
        for name in node.sampler.devices:
            path = node.options.release_file(name)
            try:
                path.unlink()  # first, so that one file releases the chip only once
            except FileNotFoundError:
                continue
            except OSError as error:
                if os.path.lexists(path) and name not in self._stuck:
                    log.warning("%s is not released: cannot remove %s: %s", name, path, error.strerror)
                    self._stuck.add(name)
                continue
            node.report(
                Event("DeviceUncordoned", f"{name} was released by {path}", warning=False, device=name)
            )
            node.health.release(name)
            node.changed()

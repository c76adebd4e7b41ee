"""Follows the cluster's DeviceTaintRules, to tell which of this node's chips they keep pods off."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from dra.kube.client import Client
from dra.kube.informer import Informer
from dra.kube.objects import devicetaintrule
from dra.kube.objects.devicetaintrule import DeviceTaintRule

log = logging.getLogger(__name__)
LOOK_AGAIN_SECONDS = 600.0  # where no version is served, which only a restart of the API server changes


class TaintRules:
    """Watches the newest version that the server has. It cannot select by node, but rules are few."""

    def __init__(self, client: Client, driver: str, node: str, on_change: Callable[[], None]) -> None:
        self._driver = driver
        self._node = node
        self._watches = [
            Informer(client, path, partial(devicetaintrule.parse, path), lambda *_: on_change())
            for path in devicetaintrule.PATHS
        ]

    async def run(self) -> None:
        has_warned = False
        while True:
            seconds = LOOK_AGAIN_SECONDS
            for watch in self._watches:
                error = await watch.run_while_served()
                if error.status == 403:
                    watch.cache.clear()
                    if not has_warned:
                        log.warning("chips that a DeviceTaintRule withholds will show as offered: %s", error)
                    has_warned, seconds = True, LOOK_AGAIN_SECONDS / 10
                    break
            await asyncio.sleep(seconds)

    def on(self, device: str) -> list[DeviceTaintRule]:
        rules = (rule for watch in self._watches for rule in watch.cache.values())
        found = (rule for rule in rules if rule.may_block(self._driver, self._node, device))
        return sorted(found, key=lambda rule: (rule.has_expressions, rule.name))

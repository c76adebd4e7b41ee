"""Follows the cluster's DeviceTaintRules, to tell which of this node's chips they keep pods off."""

import asyncio
import logging
import math
from collections.abc import Callable
from functools import partial

from dra.kube.client import ApiError, Client
from dra.kube.informer import Informer
from dra.kube.objects import devicetaintrule
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.util.clock import Clock

log = logging.getLogger(__name__)
LOOK_AGAIN_SECONDS = 600.0  # where no version is served, which only a restart of the API server changes
RIGHTS_SECONDS = 10.0  # a server that has just started refuses everything until it has loaded its roles


async def _follow(watch: Informer[DeviceTaintRule], clock: Clock) -> ApiError:
    """Keep the known rules through a refusal, unless it is repeated."""
    refused_at = -math.inf
    while True:
        error = await watch.run_while_served()
        if error.status != 403 or not watch.cache or clock.monotonic() - refused_at < 3 * RIGHTS_SECONDS:
            return error
        refused_at = clock.monotonic()
        await asyncio.sleep(RIGHTS_SECONDS)


class TaintRules:
    """Watches the newest version that the server has. It cannot select by node, but rules are few."""

    def __init__(
        self, client: Client, driver: str, node: str, on_change: Callable[[], None], clock: Clock
    ) -> None:
        self._clock = clock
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
                error = await _follow(watch, self._clock)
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

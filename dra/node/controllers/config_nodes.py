"""Finds entries of the configuration that name no node, as a typing mistake does."""

import asyncio
import contextlib
import difflib

from dra.kube.client import CORE_API, ApiError, Client, object_path
from dra.model.reports import Event
from dra.node.context import NodeContext
from dra.policy.config import Config


async def unknown_nodes(client: Client, config: Config, node: str, most: int, likeness: float) -> list[str]:
    """Ask the API server about the `most` names that are most like this node's. Return a message for each."""
    others = [name for name in config.node_names if name != node and name]
    names = await asyncio.to_thread(difflib.get_close_matches, node, others, most, likeness)
    return [
        f"the config has an entry for {name}, but the cluster has no such node"
        for name in names
        if await client.find(object_path(CORE_API, "nodes", name)) is None
    ]


class ConfigNodesController:
    """Looks only for a mistyped name of its own node, so that its load does not grow with the cluster."""

    def __init__(self, node: NodeContext, client: Client) -> None:
        self._node = node
        self._client = client
        self._checked: tuple[str, ...] = ()

    async def sweep(self) -> None:
        config, name = self._node.config.current.config, self._node.options.node_name
        if config.node_names != self._checked and name not in config.node_names:
            with contextlib.suppress(ApiError):  # doctor checks it too
                for message in await unknown_nodes(self._client, config, name, most=3, likeness=0.6):
                    self._node.report(Event("ConfigNamesNoNode", f"{message}; this node is {name}"))
        self._checked = config.node_names

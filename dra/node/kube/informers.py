"""The node's ties to the API server, and the report channel, as the node's parts share them."""

from collections.abc import Callable
from dataclasses import dataclass

from dra.kube.client import Client
from dra.model.reports import Report
from dra.node.kube.claims import Claims
from dra.node.kube.own_node import OwnNode
from dra.node.kube.pods import Pods

Reporter = Callable[[Report], None]


@dataclass(frozen=True, slots=True)
class NodeInformers:
    client: Client
    node: OwnNode
    pods: Pods
    claims: Claims

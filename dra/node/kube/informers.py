"""Bundles the node's views of the API server for the drivers and controllers."""

from dataclasses import dataclass

from dra.kube.client import Client
from dra.node.kube.claims import Claims
from dra.node.kube.own_node import OwnNode
from dra.node.kube.pods import Pods


@dataclass(frozen=True, slots=True)
class NodeInformers:
    """Holds the API client and the views of this node's Node, pods and claims."""

    client: Client
    node: OwnNode
    pods: Pods
    claims: Claims

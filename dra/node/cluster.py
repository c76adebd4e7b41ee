"""The node's ties to the API server, and the report channel, as the node's parts share them."""

from collections.abc import Callable
from dataclasses import dataclass

from dra.kube.claims import Claims
from dra.kube.client import Client
from dra.kube.nodes import OwnNode
from dra.kube.pods import Pods
from dra.model.reports import Report

Reporter = Callable[[Report], None]


@dataclass(frozen=True, slots=True)
class Cluster:
    client: Client
    node: OwnNode
    pods: Pods
    claims: Claims

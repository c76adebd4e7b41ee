"""The interface of all drivers, which is also the whole of `--driver none`."""

import functools
from collections.abc import Iterable
from pathlib import Path

from dra.allocation.allocator import Allocator
from dra.hardware.vendor import Host
from dra.kube.client import Client
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.model.allocations import AllocatableDevice
from dra.model.claims import Api, Claim
from dra.model.containers import StoppedContainer
from dra.model.devices import Device
from dra.model.holders import UnknownHolder
from dra.model.pods import Pod
from dra.node.context import NodeContext
from dra.node.controllers.foreign_claims import ForeignClaims
from dra.node.controllers.pod_resources import PodResourcesController
from dra.node.controllers.unknown_holders import UnknownHolders
from dra.node.devices import NodeDevices
from dra.node.kube.claims import Claims
from dra.node.kube.informers import NodeInformers
from dra.node.kube.own_node import OwnNode
from dra.node.kube.pods import Pods
from dra.vendors.spec import VendorSpec


class Driver:
    """Follows who holds the chips, and hands out nothing. The constructor starts nothing."""

    allocator: Allocator | None = None

    def __init__(self, node: NodeContext, spec: VendorSpec, host: Host, client: Client | None) -> None:
        self.node = node
        self.spec = spec
        self.devices = NodeDevices(node, spec.conventions(host))
        self.informers = self._informers(client) if client else None
        self.foreign = ForeignClaims(node, self.devices, self.informers) if self.informers else None

    @functools.cached_property
    def pod_resources(self) -> PodResourcesController:
        return PodResourcesController(self.node, self.devices, self.informers, self.allocator)

    def _informers(self, client: Client) -> NodeInformers:
        name = self.node.options.node_name
        pods = Pods(client, name, self._pod_changed)
        claims = Claims(client, pods, self.devices.vendor.driver_name, name)
        return NodeInformers(client, OwnNode(client, name, self.node.config.use_labels), pods, claims)

    def start(self) -> None:
        """Start the background loops. If it raises UserError, nothing has been started or changed."""
        self._follow_holders()

    def _follow_holders(self) -> None:
        self.refresh()
        self.node.tasks.keep_running("following device holders", self.pod_resources.run())
        self.node.tasks.repeat(
            "logging unknown holders", self._unknown_holders.log_changes, max(self.node.options.interval, 1.0)
        )
        if self.informers and self.foreign:
            self.node.tasks.keep_running("watching pods", self.informers.pods.watch.run())
            self.node.tasks.keep_running("following foreign claims", self.foreign.run())

    def refresh(self) -> None:
        """Take in a new discovery, configuration or state of the host's files."""
        self.devices.refresh()

    def reconcile(self) -> None:
        """Tell the scheduler and kubelet how the chips stand."""

    async def keep_sockets(self) -> None:
        """Make the sockets for kubelet, or put back those that were deleted."""

    async def stop(self) -> None:
        """Stop serving kubelet."""

    def close(self) -> None:
        """Let another driver start."""

    def problems(self) -> list[str]:
        """Return the reasons why the driver is not ready. An observer is of no use without the pods."""
        problem = self.foreign.pod_list_problem() if self.foreign else None
        return [problem.message] if problem else []

    def unknown_holders(self) -> tuple[UnknownHolder, ...]:
        return self._unknown_holders.find()

    @functools.cached_property
    def _unknown_holders(self) -> UnknownHolders:
        return UnknownHolders(self.node, self.foreign, self.pod_resources, self.pods_of)

    def stopped_containers(self) -> tuple[StoppedContainer, ...]:
        return ()

    def allocatable(self, name: str) -> AllocatableDevice | None:
        return None

    def withholds(self, name: str) -> bool:
        """Tell whether the scheduler or kubelet already knows to keep new pods off the chip."""
        return False

    def scheduler_avoids(self, name: str) -> bool:
        """Tell whether the scheduler knows it too, so that an evicted pod's replacement goes elsewhere."""
        return self.withholds(name)

    def taint_rules(self, name: str) -> list[DeviceTaintRule]:
        """Return the administrator's rules that may keep pods off the chip, the certain ones first."""
        return []

    def stats_file(self, device: Device) -> Path | None:
        return None

    def pods_of(self, claim: Claim) -> list[Pod]:
        """Return the claim's unfinished pods on this node."""
        if self.informers is None:
            return []
        pods = self.informers.pods
        if claim.api is Api.DRA:
            return pods.using((claim.ref.namespace, claim.ref.name))
        named = (pods.named(claim.ref.namespace, pod.name) for pod in claim.pods)
        return [pod for pod in named if pod and not pod.finished and claim.pods[0].uid in ("", pod.uid)]

    def pods_on(self, name: str, waiting: Iterable[Claim] = ()) -> list[tuple[Claim, Pod]]:
        claims = [*(claim for claim, _ in self.node.store.holders(name)), *waiting]
        return list({pod.uid: (claim, pod) for claim in claims for pod in self.pods_of(claim)}.values())

    def _pod_changed(self, pod: Pod) -> None:
        if self.foreign:
            self.foreign.pod_changed(pod)
        self.pod_resources.pod_changed(pod)
        self.node.report(pod)

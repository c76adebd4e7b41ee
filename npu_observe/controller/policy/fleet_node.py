"""Compares one node with the policy."""

from dataclasses import dataclass

from dra.kube.objects.npunode import NpuNode
from dra.model.cluster_policy import SKIP_LABEL, PolicySpec
from dra.model.node_status import DriverUse
from dra.model.upgrades import Component, Installation, UpgradeState, UpgradeStatus, same_version
from npu_observe.cluster.scheduling.node_filters import selects_labels
from npu_observe.controller.cached.nodes import CachedNode

AUTHOR = "npu-observe-controller"  # of the maintenance that an upgrade asks for


def has_skip_label(node: CachedNode) -> bool:
    return node.labels.get(SKIP_LABEL) == "true"


@dataclass(frozen=True, slots=True)
class FleetNode:
    """A Node with its NpuNode."""

    node: CachedNode
    npu: NpuNode
    daemon_gone: bool = False
    only_watched: bool = False  # its NpuNode is left from the time before `driver: none`
    installer_runs: bool = False
    never_reported: str = ""  # why its daemon has written no status. The node may or may not have chips

    @property
    def name(self) -> str:
        return self.npu.name

    @property
    def upgrade(self) -> UpgradeStatus | None:
        return self.npu.upgrade

    @property
    def state(self) -> UpgradeState | None:
        return self.upgrade.state if self.upgrade else None

    @property
    def is_active(self) -> bool:
        return self.state is not None and self.state.is_active

    @property
    def is_broken(self) -> bool:
        """Whether an upgrade has failed after it had begun to change the node."""
        return self.state is UpgradeState.FAILED and bool(self.upgrade and self.upgrade.installer_started)

    @property
    def has_unrecorded_installer(self) -> bool:
        """Whether an installer still runs whose record was deleted with the NpuNode."""
        return self.installer_runs and not self.is_active

    @property
    def in_our_maintenance(self) -> bool:
        return self.npu.spec.maintenance is not None and self.npu.spec.maintenance.by == AUTHOR

    @property
    def is_skipped(self) -> bool:
        return self.only_watched or has_skip_label(self.node)

    @property
    def absence(self) -> str:
        """Says why the NpuNode's status may be out of date."""
        if self.node.not_ready_since is not None:
            return "the node is not ready"
        if self.never_reported:
            return f"its daemon has never reported: {self.never_reported}"
        return "no daemon runs on the node" if self.daemon_gone else ""

    @property
    def installed(self) -> Installation:
        """A driver that answers is installed, even where the vendor's record of it is missing."""
        found = self.npu.status.installation or Installation()
        return Installation(driver=found.driver or self.npu.status.driver_version, firmware=found.firmware)

    @property
    def driver_not_loaded(self) -> bool:
        """Whether the driver is on the disk and shows no chip, as after a kernel update."""
        status = self.npu.status
        is_released = self.npu.spec.release_driver or (
            status.maintenance is not None and status.maintenance.driver is not DriverUse.LOADED
        )
        return bool(self.installed.driver) and not (status.driver_version or status.devices or is_released)

    def is_selected(self, policy: PolicySpec) -> bool:
        has_installer = self.npu.status.installation is not None or bool(self.never_reported)
        return has_installer and selects_labels(policy.upgrade.node_selector, self.node.labels)

    def outdated(self, policy: PolicySpec) -> set[Component]:
        have = self.installed.version
        return {name for name, each in policy.packages.items() if not same_version(have(name), each.version)}

    def to_install(self, policy: PolicySpec) -> set[Component]:
        """The installer builds the modules for the running kernel, so it also repairs a driver."""
        unloaded = policy.packages.keys() & {Component.DRIVER} if self.driver_not_loaded else set()
        return self.outdated(policy) | unloaded

    def runs_another_driver(self, policy: PolicySpec) -> bool:
        """Whether the chips report another version than the policy's. No answer is not another version."""
        package, loaded = policy.packages.get(Component.DRIVER), self.npu.status.driver_version
        return bool(package and loaded and not same_version(loaded, package.version))

    def needs_upgrade(self, policy: PolicySpec) -> bool:
        return self.is_broken or bool(self.to_install(policy)) or self.runs_another_driver(policy)

"""Defines the controller's checked options. Field `a_b` is flag `--a-b` and variable `NPU_OBSERVE_A_B`."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from dra.model.cluster_policy import PolicySpec
from npu_observe.web_options import WebOptions


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupOptions:
    """The administrator's limits on what is done to groups. Times are in seconds."""

    bind_timeout: float = 30.0
    shrink_after: float = 15.0
    node_lost_after: float = 30.0
    keep_lost_pods: bool = False
    breaker_restarts: int = 20
    breaker_window: float = 600.0

    def under(self, policy: PolicySpec) -> "GroupOptions":
        """The policy's recovery budget overrides the options."""
        restarts, window = policy.max_restarts, policy.restart_window
        return replace(
            self,
            breaker_restarts=self.breaker_restarts if restarts is None else restarts,
            breaker_window=self.breaker_window if window is None else window,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class ControllerOptions:
    """All the options of one controller."""

    kubeconfig: Path | None = None
    lease_namespace: str | None = None  # None: the pod's, or the context's
    lease_name: str = "npu-observe-controller"
    lease_duration: int = 15
    installer_template: str | None = None  # a PodTemplate beside the Lease; None turns upgrades off
    otlp_endpoint: str | None = None
    web: WebOptions = field(default_factory=lambda: WebOptions(listen=("", 9483)))
    groups: GroupOptions = field(default_factory=GroupOptions)

"""Reads DeviceTaintRules, with which an administrator taints devices without touching their slice."""

from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects.meta import reading

# Newest first. Each release of Kubernetes serves only some of them, and only with a feature gate.
PATHS = tuple(
    f"/apis/resource.k8s.io/{version}/devicetaintrules" for version in ("v1", "v1beta2", "v1alpha3")
)


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceTaintRule:
    """An empty driver, pool or device matches any."""

    name: str
    key: str
    value: str
    effect: str
    selects_nothing: bool
    driver: str
    pool: str
    device: str
    has_expressions: bool  # 1.34 can also select by DeviceClass or CEL

    def may_block(self, driver: str, pool: str, device: str) -> bool:
        """Unless the rule has expressions, it then does keep new pods off the device."""
        pairs = ((self.driver, driver), (self.pool, pool), (self.device, device))
        is_selected = not self.selects_nothing and all(wanted in ("", actual) for wanted, actual in pairs)
        return is_selected and self.effect in ("NoSchedule", "NoExecute")

    @property
    def taint(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


def parse(path: str, found: Json) -> DeviceTaintRule:
    """`path` is the one of PATHS that served the rule."""
    with reading("DeviceTaintRule", found):
        spec = found["spec"]
        selector, taint = spec.get("deviceSelector", {}), spec["taint"]
        return DeviceTaintRule(
            name=found["metadata"]["name"],
            key=taint["key"],
            value=taint.get("value", ""),
            effect=taint.get("effect", ""),
            # The API says that a rule with no selector matches nothing, but 1.34 applies it to every device.
            selects_nothing="deviceSelector" not in spec and "v1alpha3" not in path,
            driver=selector.get("driver", ""),
            pool=selector.get("pool", ""),
            device=selector.get("device", ""),
            has_expressions=bool(selector.get("deviceClassName") or selector.get("selectors")),
        )

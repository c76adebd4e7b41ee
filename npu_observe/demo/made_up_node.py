"""Writes the objects that a node's kubelet and daemon would, for a node that does not exist."""

import dataclasses
import time

from dra.kube.client import Json
from dra.kube.objects import npunode, resourceslice
from dra.kube.objects.meta import time_text
from dra.model.node_status import Availability, DeviceHolder, DeviceStatus, NpuNodeStatus
from npu_observe import __version__
from npu_observe.api.pod_proxy import DAEMON_LABEL
from npu_observe.demo.fake_apiserver import FakeApiServer
from npu_observe.demo.objects import DRIVER

CHIPS = 8
_OUT_OF_SERVICE = (Availability.UNHEALTHY, Availability.CORDONED, Availability.WITHHELD)


class MadeUpNode:
    """Eight whole chips. `publish` writes their present state."""

    def __init__(self, api: FakeApiServer, name: str, number: int, model: str = "910B4") -> None:
        self._api = api
        self.name = name
        self.address = f"10.0.{number // 250}.{number % 250 + 1}"
        self.driver_version = "25.5.0"
        self.is_up = True
        self.chips = {
            f"npu-{each}": DeviceStatus(
                name=f"npu-{each}",
                model=model,
                mode="full",
                state=Availability.FREE,
                since=time.time() - 3 * 3600,
                healthy=True,
                schedulable=True,
                physical_id=each,
                device_ip=f"10.{100 + each}.{number // 250}.{number % 250 + 1}",
                holders_known=True,
            )
            for each in range(CHIPS)
        }

    @property
    def free(self) -> list[str]:
        return [name for name, chip in self.chips.items() if self.is_up and chip.state is Availability.FREE]

    def set_state(self, name: str, state: Availability, reason: str = "", ago: float = 0) -> None:
        """A chip that is to be free stays held while it has a holder."""
        chip, is_sick = self.chips[name], state is Availability.UNHEALTHY
        self.chips[name] = dataclasses.replace(
            chip,
            state=Availability.HELD if state is Availability.FREE and chip.holders else state,
            reason=reason,
            since=time.time() - ago,
            healthy=not is_sick,
            failed=is_sick,
            cordoned=state is Availability.CORDONED,
            schedulable=state not in _OUT_OF_SERVICE,
        )

    def set_holder(self, name: str, holder: DeviceHolder | None, ago: float = 0) -> None:
        self.chips[name] = dataclasses.replace(self.chips[name], holders=(holder,) if holder else ())
        if self.chips[name].schedulable:
            self.set_state(name, Availability.FREE, ago=ago)

    def join(self) -> None:
        """Writes the Node and the daemon's pod."""
        amounts = {"cpu": "192", "memory": "1536Gi", "pods": "110"}
        status = {
            "capacity": amounts,
            "allocatable": amounts,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        labels = {"kubernetes.io/hostname": self.name}
        self._api.put(
            "nodes", {"metadata": {"name": self.name, "labels": labels}, "spec": {}, "status": status}
        )
        key, _, value = DAEMON_LABEL.partition("=")
        state = {"running": {}} if self.is_up else {"waiting": {"reason": "CrashLoopBackOff"}}
        ready = {
            "type": "Ready",
            "status": str(self.is_up),
            "lastTransitionTime": time_text(time.time() - 780),
        }
        daemon = {
            "metadata": {
                "namespace": "npu-observe",
                "name": f"npu-observe-{self.name}",
                "labels": {key: value},
            },
            "spec": {
                "nodeName": self.name,
                "hostPID": True,
                "containers": [{"name": "main", "args": ["serve"]}],
            },
            "status": {
                "phase": "Running",
                "conditions": [ready],
                "containerStatuses": [{"name": "main", "state": state}],
            },
        }
        self._api.put("pods", daemon)
        self.publish()

    def publish(self) -> None:
        status = NpuNodeStatus(
            driver="dra",
            driver_name=DRIVER,
            backend="simulated",
            in_pod=True,
            daemon_version=__version__,
            driver_version=self.driver_version,
            devices=tuple(self.chips.values()),
        )
        self._api.put("npunodes", {"metadata": {"name": self.name}, "status": npunode.status_json(status)})
        if self.is_up:  # else kubelet has removed the slice
            found = resourceslice.body(DRIVER, self.name, list(map(_entry, self.chips.values())))
            self._api.put("resourceslices", found | {"metadata": {"name": self.name}})


def _entry(chip: DeviceStatus) -> Json:
    attributes = {
        "vnpuMode": {"string": chip.mode},
        "chipName": {"string": chip.model},
        "physicalID": {"int": chip.physical_id},
        "deviceIP": {"string": chip.device_ip},
    }
    taint = {"key": resourceslice.taint_key(DRIVER), "value": chip.state.value, "effect": "NoSchedule"}
    return {"name": chip.name, "attributes": attributes} | ({} if chip.schedulable else {"taints": [taint]})

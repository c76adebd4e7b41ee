"""Reads and writes the parts of an NpuNode's status that are about the vendor's driver and firmware."""

from dra.kube.client import Json
from dra.kube.objects.meta import present, time_text, timestamp
from dra.model.upgrades import Component, Installation, UpgradeState, UpgradeStatus, UpgradeStep


def parse_installation(found: Json) -> Installation:
    return Installation(
        driver=found.get("driver", ""),
        firmware=found.get("firmware", ""),
        pci_devices=found.get("pciDevices"),
    )


def installation_json(installation: Installation) -> Json:
    return present(
        driver=installation.driver, firmware=installation.firmware, pciDevices=installation.pci_devices
    )


def parse_upgrade(found: Json) -> UpgradeStatus:
    return UpgradeStatus(
        state=UpgradeState(found["state"]),
        since=timestamp(found.get("since")) or 0.0,
        reason=found.get("reason", ""),
        message=found.get("message", ""),
        revision=found.get("revision", ""),
        trace_id=found.get("traceID", ""),
        before=parse_installation(found.get("from", {})),
        target=parse_installation(found.get("to", {})),
        remaining=tuple(map(Component, found.get("remaining", ()))),
        checksums={Component(name): each for name, each in found.get("checksums", {}).items()},
        installer_started=found.get("installerStarted", False),
        reboot_from=found.get("rebootFrom", ""),
        healthy_devices=tuple(found.get("healthyDevices", ())),
        steps=tuple(map(_parse_step, found.get("steps", ()))),
    )


def _parse_step(found: Json) -> UpgradeStep:
    component = Component(found["component"]) if "component" in found else None
    return UpgradeStep(UpgradeState(found["state"]), timestamp(found.get("at")) or 0.0, component)


def upgrade_json(upgrade: UpgradeStatus) -> Json:
    return present(
        state=upgrade.state.value,
        since=time_text(upgrade.since, "microseconds"),
        reason=upgrade.reason,
        message=upgrade.message,
        revision=upgrade.revision,
        traceID=upgrade.trace_id,
        **{"from": installation_json(upgrade.before), "to": installation_json(upgrade.target)},
        remaining=[each.value for each in upgrade.remaining],
        checksums={name.value: each for name, each in upgrade.checksums.items()},
        installerStarted=upgrade.installer_started or None,
        rebootFrom=upgrade.reboot_from,
        healthyDevices=list(upgrade.healthy_devices),
        steps=[
            present(
                state=each.state.value,
                at=time_text(each.at, "microseconds"),
                component=each.component and each.component.value,
            )
            for each in upgrade.steps
        ],
    )

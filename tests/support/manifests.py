"""Kubernetes objects for tests on the real node."""

import copy
from pathlib import Path

import yaml

BUSYBOX = "localhost/busybox:1"
# Busybox plus glibc, a dynamically linked /usr/bin/cat, and libimage.so on LD_LIBRARY_PATH=/opt/image/lib.
GLIBC = "localhost/glibc:1"
IDLE = "trap exit TERM; sleep 999999 & wait"


def documents(manifests):
    """Objects from YAML text, a file, an object, or a list of these."""
    if isinstance(manifests, Path):
        manifests = manifests.read_text()
    if isinstance(manifests, str):
        return [found for found in yaml.safe_load_all(manifests) if found]
    if isinstance(manifests, dict):
        return [copy.deepcopy(manifests)]
    return [found for part in manifests for found in documents(part)]


def adapt(found, image):
    """Make the two changes that the real node needs: it has no registry and no pod network."""
    if found["kind"] in ("Pod", "Job", "Deployment", "StatefulSet", "DaemonSet"):
        spec = found["spec"] if found["kind"] == "Pod" else found["spec"]["template"]["spec"]
        spec["hostNetwork"] = True
        for container in spec["containers"] + spec.get("initContainers", []):
            if not container["image"].startswith("localhost/"):
                container["image"] = image
    return found


def request(device_class, chip=None, capacity=None, **fields):
    """The `exactly` part of a request. `chip` pins it to a physical id."""
    if chip is not None:
        fields["selectors"] = [
            {"cel": {"expression": f'device.attributes["npu.huawei.com"].physicalID == {chip}'}}
        ]
    if capacity:
        fields["capacity"] = {"requests": capacity}
    return {
        "deviceClassName": device_class if "." in device_class else f"{device_class}.npu.huawei.com",
        **fields,
    }


def whole(**fields):
    return request("full", **fields)


def share(cores=50, memory="4Gi", device_class="elastic", **fields):
    return request(device_class, capacity={"coreCapacity": cores, "memCapacity": memory}, **fields)


def vnpu(cores=5, cpus=None, **fields):
    return request("hard", capacity={"aiCore": cores, **({} if cpus is None else {"aiCPU": cpus})}, **fields)


def claim(name, *requests, namespace="default", template=False):
    """Requests are named r0, r1 and so on. One given as a list is a `firstAvailable`."""
    listed = [
        {"name": f"r{index}", "exactly": wanted}
        if isinstance(wanted, dict)
        else {
            "name": f"r{index}",
            "firstAvailable": [{"name": f"s{n}", **one} for n, one in enumerate(wanted)],
        }
        for index, wanted in enumerate(requests)
    ]
    spec = {"devices": {"requests": listed}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate" if template else "ResourceClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"spec": spec} if template else spec,
    }


def pod(name, *requests, namespace="default", claims=(), script=IDLE, image=BUSYBOX, container=None, **spec):
    """A pod whose container "main" gets a claim "npu" made from `requests`, and the existing `claims`.

    Returns a list with the pod last. `container` and `spec` add or replace fields.
    """
    references = [{"name": existing, "resourceClaimName": existing} for existing in claims]
    references += [{"name": "npu", "resourceClaimTemplateName": name}] if requests else []
    main = {
        "name": "main",
        "image": image,
        "command": ["sh", "-c", script],
        "resources": {"claims": [{"name": reference["name"]} for reference in references]},
        **(container or {}),
    }
    spec = {"resourceClaims": references, "containers": [main], "terminationGracePeriodSeconds": 1, **spec}
    found = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }
    return [claim(name, *requests, namespace=namespace, template=True), found] if requests else [found]

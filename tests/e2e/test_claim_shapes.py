"""What containers get on a real kubelet and runtime, for each way of asking."""

from tests.support.manifests import GLIBC, claim, pod, share, vnpu, whole
from tests.support.real_node import until

DRIVER = "/usr/local/Ascend/driver"
QUOTA_FILE = "/etc/enpu/vcann-rt/npu_info.config"
STAND_INS = "/var/lib/npu-observe/simulated/root"
RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "ascend"},
    "handler": "ascend",
}


def nodes_in(cluster, name, **where):
    return cluster.exec(name, "cd /dev; ls | grep '^davinci[0-9]' || true", **where).split()


def loaded(cluster, name, library):
    """The path that the dynamic loader finds for a bare name."""
    maps = cluster.exec(name, f"LD_PRELOAD={library} /usr/bin/cat /proc/self/maps")
    return next((line.split()[-1] for line in maps.splitlines() if line.endswith(f"/{library}")), None)


def by_hand(**paths):
    """The container and pod fields that mount host paths at the same place, as in openFuyao's guide."""
    mounts = [{"name": name, "mountPath": path, "readOnly": True} for name, path in paths.items()]
    env = [{"name": "LD_LIBRARY_PATH", "value": f"{DRIVER}/lib64/driver:{DRIVER}/lib64/common"}]
    volumes = [{"name": name, "hostPath": {"path": f"{STAND_INS}{path}"}} for name, path in paths.items()]
    return {"container": {"volumeMounts": mounts, "env": env}, "volumes": volumes, "image": GLIBC}


def test_libraries_load_by_name_in_every_mode_with_or_without_the_guides_mounts(cluster):
    cluster.serve("--simulate=910B4:4", modes={2: "soft", 3: "hard"})
    everything = by_hand(driver="/usr/local/Ascend", smi="/usr/local/bin/npu-smi")
    libraries = by_hand(driver=f"{DRIVER}/lib64/driver", common=f"{DRIVER}/lib64/common")
    pods = {
        "whole": (whole(), {"image": GLIBC}),
        "soft": (share(), {"image": GLIBC, "securityContext": {"runAsUser": 1000}}),
        "hard": (vnpu(), {"image": GLIBC}),
        "whole-by-hand": (whole(), everything),
        "soft-by-hand": (share(), libraries),
        "hard-by-hand": (vnpu(5, 1), {**everything, "runtimeClassName": "ascend"}),
    }
    cluster.apply(RUNTIME_CLASS)
    for name, (request, fields) in pods.items():  # one at a time: a burst can trip the 1.34.3 scheduler
        cluster.apply(pod(name, request, **fields))
        until(lambda name=name: cluster.get("Pod", name)["spec"].get("nodeName"), f"{name} to be placed")

    for name in pods:
        cluster.wait_running(name)
        assert len(nodes_in(cluster, name)) == 1
        assert "simulated NPUs" in cluster.exec(name, "npu-smi info")
        if name.endswith("by-hand"):
            assert loaded(cluster, name, "libascend_hal.so") == f"{DRIVER}/lib64/driver/libascend_hal.so"
        else:
            assert loaded(cluster, name, "libascend_hal.so")
            assert loaded(cluster, name, "libimage.so") == "/opt/image/lib/libimage.so"
    assert loaded(cluster, "whole", "libabsent.so") is None


def test_several_claims_and_requests_reach_the_right_containers(cluster):
    cluster.serve("--simulate=910B4:8")
    [two_containers] = pod("several", claims=["pair", "single"])
    [main] = two_containers["spec"]["containers"]
    main["resources"]["claims"] = [{"name": "pair", "request": "r0"}, {"name": "single"}]
    side = main | {"name": "side", "resources": {"claims": [{"name": "pair", "request": "r1"}]}}
    two_containers["spec"]["containers"] += [side, main | {"name": "plain", "resources": {}}]
    cluster.apply(
        [claim("pair", whole(chip=1), whole(chip=2)), claim("single", whole(chip=5)), two_containers]
    )
    cluster.wait_running("several")

    assert nodes_in(cluster, "several", container="main") == ["davinci1", "davinci5"]
    assert nodes_in(cluster, "several", container="side") == ["davinci2"]
    assert nodes_in(cluster, "several", container="plain") == []
    assert cluster.exec("several", "echo $ASCEND_VISIBLE_DEVICES", container="side") == "2\n"


def test_a_claim_shared_by_pods_is_held_until_the_last_one_ends(cluster):
    driver = cluster.serve("--simulate=910B4:1", modes={0: "soft"})
    cluster.apply(claim("common", share(cores=20, memory="1Gi", count=2)))
    for name in ("first", "second"):
        cluster.start_pod(name, claims=["common"])

    def holders():
        return {sample.labels["pod"] for sample in driver.samples("npu_claim_pod_info", claim="common")}

    until(lambda: holders() == {"first", "second"}, "both pods in the metrics")
    cluster.delete("Pod", "first")
    until(lambda: holders() == {"second"}, "one pod in the metrics")
    # The claim has its only chip twice, so the two shares are one quota.
    assert {"aicore-quota=40", "memory-quota=2048"} <= set(
        cluster.exec("second", f"cat {QUOTA_FILE}").split()
    )

    cluster.delete("Pod", "second")
    until(lambda: not driver.samples("npu_claim_info"), "the claim's series to end")
    assert list(cluster.path("/run/cdi").glob("*.json")) == []


def test_first_available_falls_back_and_admin_access_sees_a_held_chip(cluster):
    driver = cluster.serve("--simulate=910B4:2", modes={1: "soft"})
    for name in ("first", "second"):
        cluster.start_pod(name, [whole(), share(cores=10)])
    labels = {"resource.kubernetes.io/admin-access": "true"}
    cluster.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "operators", "labels": labels}}
    )
    until(lambda: cluster.get("ServiceAccount", "default", "operators"), "the namespace's service account")
    cluster.start_pod("admin", whole(adminAccess=True), namespace="operators")

    assert nodes_in(cluster, "first") == ["davinci0"]
    assert nodes_in(cluster, "second") == ["davinci1"]
    assert "aicore-quota=10" in cluster.exec("second", f"cat {QUOTA_FILE}").split()
    assert nodes_in(cluster, "admin", namespace="operators") == ["davinci0"]
    until(lambda: driver.samples("npu_claim_pod_info", pod="admin"), "the admin pod in the metrics")
    assert driver.value("npu_device_allocated_ratio", device="npu-0", resource="core") == 1


def test_a_container_with_two_soft_claims_never_starts_and_is_told_why(cluster):
    cluster.serve("--simulate=910B4:2", modes={0: "soft", 1: "soft"})
    cluster.apply(
        [claim("left", share(chip=0)), claim("right", share(chip=1)), pod("both", claims=["left", "right"])]
    )

    [failure, *_] = until(
        lambda: [
            event for event in cluster.events("both") if event.startswith("FailedPrepareDynamicResources")
        ],
        "kubelet's event",
    )
    assert "vCANN-RT" in failure
    assert cluster.get("Pod", "both")["status"]["phase"] == "Pending"


def test_vnpus_can_be_left_to_the_vendors_runtime(cluster):
    """The `ascend` handler is plain runc here, so this checks what that runtime would be told."""
    cluster.serve("--simulate=910B4:2", "--vnpu-creator=runtime", modes={1: "hard"})
    cluster.apply(RUNTIME_CLASS)
    cluster.start_pod("left", vnpu(10, 3), runtimeClassName="ascend")

    assert cluster.exec("left", "echo $ASCEND_VISIBLE_DEVICES $ASCEND_VNPU_SPECS") == "1 vir10_3c_16g\n"
    assert nodes_in(cluster, "left") == []

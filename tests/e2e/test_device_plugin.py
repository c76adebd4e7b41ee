import pytest

from tests.support import chart, rebellions, simulation
from tests.support.cluster import NODE
from tests.support.manifests import pod, request
from tests.support.real_node import ApiError, until
from tests.support.release import NAMESPACE


def allocatable(cluster, resource):
    return int(cluster.get("Node", NODE)["status"]["allocatable"].get(resource, -1))


def asking(name, resource, count):
    return pod(name, container={"resources": {"limits": {resource: count}}})


def test_an_unhealthy_chip_leaves_allocatable_and_returns_and_kubelet_may_restart(bare_cluster):
    cluster, resource = bare_cluster, "huawei.com/Ascend910"
    scenario = cluster.scratch("scenario.json")
    driver = cluster.serve(
        "--driver=device-plugin", "--simulate", simulation.write_scenario(scenario, count=4)
    )
    until(lambda: allocatable(cluster, resource) == 4, "four chips")
    cluster.apply(asking("before", resource, 2))
    cluster.wait_running("before")
    simulation.write_scenario(scenario, count=4, chips={"3": {"health": "critical"}})
    until(lambda: allocatable(cluster, resource) == 3, "the sick chip to leave")
    cluster.restart("kubelet")
    simulation.write_scenario(scenario, count=4)
    until(lambda: allocatable(cluster, resource) == 4, "its return")
    cluster.apply(asking("after", resource, 2))
    cluster.wait_running("after")
    given = [cluster.exec(name, "echo $ASCEND_VISIBLE_DEVICES").strip() for name in ("before", "after")]
    assert sorted(given) == ["0,1", "2,3"]  # a NUMA node each
    until(lambda: len(driver.samples("npu_claim_pod_info")) == 4, "both pods in the metrics")
    cluster.remove_workloads()
    until(lambda: not driver.samples("npu_claim_info"), "their release")


def test_a_guides_pod_gets_its_own_resource_name_and_reads_its_chips_from_the_annotation(bare_cluster):
    cluster, resource, annotation = bare_cluster, "huawei.com/ascend-1980", "huawei.com/AscendReal"
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    cluster.apply([each for each in chart.render({"driver": "device-plugin"}) if each["kind"] != "DaemonSet"])
    cluster.apply(pod("daemon", namespace=NAMESPACE, serviceAccountName="npu-observe", nodeName=NODE))
    bound = ["--bound-object-kind=Pod", "--bound-object-name=daemon"]
    token, as_daemon = cluster.credentials("npu-observe", f"--namespace={NAMESPACE}", *bound)
    flags = ["--driver=device-plugin", "--annotate-pods", f"--resource-names=huawei.com/Ascend910={resource}"]
    cluster.serve("--simulate=910B4:8", as_daemon, *flags)
    field = {"fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
    container = {"resources": {"limits": {resource: 4}}, "env": [{"name": "CHIPS", "valueFrom": field}]}
    started = cluster.start_pod("guide", container=container)
    chips, visible = cluster.exec("guide", "echo $CHIPS $ASCEND_VISIBLE_DEVICES").split()
    assert chips == ",".join(f"Ascend910-{each}" for each in visible.split(","))
    assert started["status"]["containerStatuses"][0]["restartCount"] == 0

    cluster.apply(pod("elsewhere", schedulerName="nobody"))
    for name, change, words in (
        ("elsewhere", {"metadata": {"annotations": {annotation: "x"}}}, "only what belongs to that node"),
        ("guide", {"metadata": {"annotations": {"other": "x"}}}, "only the annotations that list"),
        ("guide", {"metadata": {"labels": {"other": "x"}}}, "only the annotations that list"),
        ("guide", {"status": {"phase": "Failed"}}, "only the annotations that list"),
    ):
        with pytest.raises(ApiError, match=words):
            cluster.api("PATCH", f"{cluster.url('Pod', name)}/status?dryRun=All", change, token)


@pytest.fixture
def own_dev(bare_cluster):
    """A copy over the node's /dev, which is otherwise the machine's."""
    copy = bare_cluster.scratch("dev")
    copy.mkdir()
    script = """cp -ax /dev/. "$0" && mount --bind "$0" "$0" && mount --make-private "$0" &&
        mount --rbind /dev/pts "$0/pts" && mount --rbind /dev/shm "$0/shm" && mount --make-rprivate "$0" &&
        mount --rbind "$0" /dev && mount --make-rprivate /dev"""
    bare_cluster.run("sh", "-c", script, copy)
    yield copy
    bare_cluster.run("umount", "--lazy", "/dev", copy)


@pytest.mark.parametrize(("api", "span"), [("device-plugin", "npu.pod.bind"), ("dra", "npu.prepare")])
def test_a_pod_gets_two_rebellions_chips_in_one_group(bare_cluster, receiver, own_dev, api, span):
    cluster = bare_cluster
    with cluster.network():
        host = rebellions.Host(cluster.scratch("host"), runtime_dev=own_dev)
    with host:
        host.write_toolkit_spec(cluster.path("/run/cdi"))
        driver = cluster.serve(f"--driver={api}", "--label-node", *host.arguments, env=receiver.environment)
        if api == "dra":
            cluster.apply(
                chart.of_kind(chart.render({"vendors": ["rebellions"]}), "DeviceClass")["npu.rebellions.ai"]
            )
            manifests = pod("infer", request("npu.rebellions.ai", count=2))
        else:
            until(lambda: allocatable(cluster, "rebellions.ai/npu") == 4, "four chips")
            manifests = asking("infer", "rebellions.ai/npu", 2)
        manifests[-1]["spec"]["nodeSelector"] = {"rebellions.ai/npu.family": "atom"}
        cluster.apply(manifests)
        cluster.wait_running("infer")

        ((group, members),) = host.groups().items()
        assert len(members) == 2
        seen = cluster.exec("infer", "echo $RBLN_TOOLKIT; ls /dev/rbln* /dev/rsd*").split()
        assert seen == ["1", *(f"/dev/{name}" for name in members), "/dev/rsd0"]
        held = until(lambda: driver.samples("npu_claim_pod_info", pod="infer"), "the pod in the metrics")
        assert {sample.labels["device"] for sample in held} == set(members)
        receiver.wait_for(span, {"k8s.pod.name": "infer", "npu.rsd.host_path": f"/dev/rsd{group}"})
        cluster.remove_workloads()
        until(lambda: not host.groups(), "the group to be destroyed")
        driver.stop()


def test_an_observer_calls_no_chip_free_while_kubelet_or_the_api_server_is_away(bare_cluster):
    cluster, resource = bare_cluster, "huawei.com/Ascend910"
    driver = cluster.serve("--driver=device-plugin", "--simulate=910B4:4")
    own_state = f"--state-dir={cluster.scratch('observer')}"
    observer = cluster.serve("--driver=none", "--simulate=910B4:4", own_state, port=9483)
    until(lambda: allocatable(cluster, resource) == 4, "four chips")
    cluster.apply(asking("holder", resource, 3))
    cluster.wait_running("holder")
    until(lambda: [each.value("npu_node_free_devices") for each in (driver, observer)] == [1, 1], "one free")
    for program, cause in (("kubelet", "pod-resources"), ("apiserver", "pod-list")):
        cluster.stop(program)
        try:
            until(lambda cause=cause: observer.value("npu_node_unknown_holders", cause=cause), cause)
            assert observer.value("npu_node_free_devices") is None
        finally:
            cluster.start(program)
        until(lambda: observer.value("npu_node_free_devices") == 1, "the figure to return")

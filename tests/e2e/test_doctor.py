import json

from tests.support import simulation
from tests.support.cluster import NODE
from tests.support.manifests import pod, share, vnpu


def test_it_passes_a_sound_node_and_names_what_was_broken(cluster):
    driver = cluster.serve("--simulate", "910B4:8", modes={0: "soft", 1: "hard"})
    cluster.apply([*pod("soft", share()), *pod("hard", vnpu())])
    cluster.wait_running("soft")
    cluster.wait_running("hard")

    def doctor():
        options = ["--node-name", NODE, "--simulate", "910B4:8", "--config", driver.config_file]
        done = cluster.cli("doctor", "--json", *options, check=False)
        checks = [each for each in json.loads(done.stdout) if each["message"] != "they are simulated"]
        return done.returncode, checks, {each["check"]: each for each in checks if each["status"] != "ok"}

    status, checks, problems = doctor()
    assert (status, problems) == (0, {})
    assert {"feature-gates", "cdi", "kubelet", "slices", "device-classes", "claims"} <= {
        c["check"] for c in checks
    }

    selector = {"cel": {"expression": 'device.driver == "npu.huawei.com"'}}
    careless = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "any-npu"}}
    cluster.apply({**careless, "spec": {"selectors": [selector]}})
    driver.stop()
    simulation.reboot(cluster.path("/var/lib/npu-observe"))
    for claim in cluster.claims_of("soft"):
        next(cluster.path("/run/cdi").glob(f"*{claim['metadata']['uid']}*")).unlink()
    status, _, problems = doctor()
    assert problems["daemon"]["status"] == "skip"  # it has been stopped
    assert (status, set(problems) - {"daemon"}) == (
        1,
        {"device-classes", "kubelet", "vnpus", "share-flag", "cdi-files"},
    )
    assert "any-npu can select a placeholder" in problems["device-classes"]["message"]
    assert all(each["fix"] for each in problems.values())

    driver.start()
    cluster.remove_workloads()
    cluster.delete("DeviceClass", "any-npu")
    assert doctor()[2] == {}

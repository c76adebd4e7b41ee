"""The page in a real browser, on what a real scheduler and kubelet did."""

import re

from tests.support import manifests
from tests.support.browser import Browser
from tests.support.real_node import until

NAME = "embedding-server-bge-large"


def test_a_deployments_replicas_are_told_apart_and_their_waits_are_shown(cluster, tmp_path):
    driver = cluster.serve("--simulate", "910B4:2", modes={0: "soft"})
    init = {"name": "fetch-weights", "image": manifests.BUSYBOX, "command": ["sleep", "2"]}
    template, pod = manifests.pod(NAME, manifests.share(cores=20), initContainers=[init])
    labels = {"app": NAME}
    spec = {"replicas": 3, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod["spec"] | {"restartPolicy": "Always"}}
    cluster.apply(
        [template, {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": NAME}, "spec": spec}]
    )
    until(
        lambda: len(driver.samples("npu_claim_workload_info", workload=f"Deployment/{NAME}")) == 3,
        "three pods",
    )
    names = sorted(each["metadata"]["name"] for each in cluster.list("Pod", "default"))

    with cluster.network():
        browser = Browser(tmp_path)
    try:
        browser.open(f"http://{driver.address}/", width=390, height=700)
        until(lambda: browser.texts("a.row .tag") == ["held"] * 3, "three running pods")
        for place in (".tenant", "a.row"):
            assert sorted(browser.texts(f"{place} .holder")) == [f"default/{name}" for name in names]
        assert browser.cut_off(".holder, h3, .name") == []

        browser.type("#filter", names[1][-5:])
        browser.wait_for("#trace h3", names[1])
        address = browser.evaluate("location.href")
        assert address.endswith(cluster.claims_of(names[1])[0]["metadata"]["uid"].replace("-", ""))
        browser.open(address, width=390, height=700)
        browser.wait_for("#trace h3", names[1])
        assert browser.is_in_view("#trace h3")
        rows = "\n".join(browser.texts(".waterfall:nth-of-type(2) .span"))
        init_row = r"npu.container.init fetch-weights +~\d+ s"
        assert re.search(f"npu.prepare.*{init_row}.*npu.container.start main", rows, re.DOTALL), rows
        assert re.search(init_row, cluster.cli("trace", names[1]).stdout)
        assert browser.complaints == []
    finally:
        browser.close()

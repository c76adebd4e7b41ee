"""The dashboards name the containers of a node without Kubernetes, through a real Prometheus."""

import json
import re

from tests.support import prometheus_server
from tests.support.daemon import Daemon, wait
from tests.support.fake_docker import FakeDocker
from tests.support.real_node import until
from tests.support.snapshots import digest
from tests.support.tools import REPOSITORY, require


def test_tenants_are_named_by_their_containers(tmp_path):
    require("prometheus")
    processes = [{"pid": 1, "memory": 1024, "containerId": digest("chat")}]
    daemon = Daemon("--driver", "containers", chips={"1": {"processes": processes}})
    daemon.flags.remove("--kubeconfig")
    daemon.flags.remove(daemon.site.kubeconfig)
    docker = wait(FakeDocker(daemon.site.root / "docker.sock").start())
    daemon.flags += ["--docker-socket", docker.socket]
    docker.run("chat", 1)
    board = json.loads((REPOSITORY / "dashboards/grafana/tenants.json").read_text())
    queries = {each["title"]: re.sub(r"\$\w+", ".*", each["targets"][0]["expr"]) for each in board["panels"]}
    with daemon:
        job = {"job_name": "npu-observe", "scrape_interval": "500ms"}
        job["static_configs"] = [{"targets": [daemon.address]}]
        with prometheus_server.running(tmp_path, {"scrape_configs": [job]}) as server:
            for title in ("Claims: use against quota", "Container memory against quota"):
                [(labels, _)] = until(lambda title=title: server.query(queries[title]), title)
                assert (
                    labels.items() >= {"namespace": "docker", "container": "chat", "device": "npu-1"}.items()
                )
    wait(docker.stop())

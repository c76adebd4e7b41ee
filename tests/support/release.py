"""Installs the chart, and a stand-in for the vendor's driver, on the real node."""

import json
import os
import shutil
import stat

from tests.support import chart, dcmi, hosts, image, tools
from tests.support.real_node import until

NAMESPACE = "npu-observe"
TOKEN = "open-sesame"
_IMAGES = ("ctr", "--namespace=k8s.io", "images")
_NULL_DEVICE = os.makedev(1, 3)


class Release:
    """A Helm release of the chart, with our image, on the real node."""

    def __init__(self, cluster, archive=None):
        self.cluster, self._archive = cluster, archive
        self.values = {"image": {"repository": image.REPOSITORY, "tag": image.TAG}, "hostNetwork": True}

    def load_image(self):
        """Put our image on each node that lacks it. `set` does this; call it for a node that joins later."""
        for node in self.cluster.nodes.values() if self._archive else ():
            if not node.lost and image.REPOSITORY not in node.run(*_IMAGES, "list").stdout:
                node.run(*_IMAGES, "import", self._archive)

    def helm(self, program, *arguments, **options):
        return self.cluster.run(
            tools.require(program), f"--namespace={NAMESPACE}", *arguments, **options
        ).stdout

    def set(self, program, **values):
        """Install or upgrade, adding to the values so far."""
        self.values |= values
        self.load_image()
        flags = ["--install", "--create-namespace", "--wait", "--timeout=90s", "--values=-"]
        return self.helm(
            program, "upgrade", "npu-observe", chart.DIRECTORY, *flags, input=json.dumps(self.values)
        )

    def daemon(self, unlike=None):
        """Wait for the node's only daemon to be ready, and return its pod's name."""

        def ready():
            pods = self.cluster.list("Pod", NAMESPACE)
            statuses = [status for pod in pods for status in pod["status"].get("containerStatuses", [])]
            assert (len(pods), [status["ready"] for status in statuses]) == (1, [True]), statuses
            return pods[0]["metadata"]["name"] != unlike and pods[0]["metadata"]["name"]

        return until(ready, "the daemon's pod to be ready")

    def log(self):
        flags = [f"--namespace={NAMESPACE}", "--selector=app.kubernetes.io/name=npu-observe", "--tail=100"]
        return self.cluster.run("kubectl", "logs", *flags, check=False).stdout


def secrets(cluster):
    """The API server's certificate is for 127.0.0.1 too, so it serves as the daemon's."""
    tls = {name: (cluster.directory / name).read_text() for name in ("tls.crt", "tls.key")}
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": NAMESPACE},
            "stringData": data,
        }
        for name, data in {"tls": tls, "token": {"token": TOKEN}}.items()
    ]


def install_vendor_driver(cluster, directory, version, chips):
    """Put on the node what Huawei's installer and kernel driver would, with the stand-in as libdcmi."""
    remove_vendor_driver(cluster)
    (directory / "usr").mkdir(parents=True)
    (directory / "usr/local").symlink_to(cluster.path("/usr/local"))
    host = dcmi.Host(directory, "910B4", chips, with_dependency=True, in_pod=True)
    host.node.driver_version = version.encode()
    hosts.write(cluster.path("/"), "run/etc/custom_process.cfg")
    first_vnpus = [f"vdavinci{100 + 16 * chip}" for chip in range(chips)]
    for name in (*os.listdir(directory / "dev"), *first_vnpus):
        os.mknod(cluster.path(f"/dev/{name}"), stat.S_IFCHR | 0o666, _NULL_DEVICE)
    return host


def remove_vendor_driver(cluster):
    for path in ("/usr/local/Ascend", "/opt/xpu"):
        shutil.rmtree(cluster.path(path), ignore_errors=True)
    for pattern in ("dev/*davinci*", "dev/devmm_svm", "dev/hisi_hdc", "run/etc/custom_process.cfg"):
        for file in cluster.path("/").glob(pattern):
            file.unlink()

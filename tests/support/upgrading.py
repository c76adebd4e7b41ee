"""Plays the daemons and kubelets of a fleet under upgrade. The installer's steps are the real ones."""

import asyncio
import contextlib
import dataclasses

from dra.kube.objects.npunode_upgrade import installation_json
from dra.vendors.ascend.installer import AscendInstaller
from npu_observe.installer.messages import Request
from npu_observe.installer.steps import InstallerOptions, NodeInstaller
from tests.support import fleet as fleets
from tests.support.packages import HostRoot

OLD, NEW = "25.3.RC1", "26.0.0"
TEMPLATE = {
    "metadata": {"name": "installer", "namespace": "default"},
    "template": {"spec": {"containers": [{}]}},
}


def run_step(host, request):
    """It never enters another namespace, so its reboot command can only be the one under the host's root."""
    options = InstallerOptions(
        host_root=host.root, state_dir=host.state_dir, reboot_command=["/bin/note-reboot"]
    )
    return NodeInstaller(options, AscendInstaller(host.root), lambda: None).run(request)


class Upgrading:
    def __init__(self, fleet, directory):
        self.fleet, self.api, self._directory = fleet, fleet.api, directory
        self.hosts = {}
        self.sick = set()  # (node, chip, the driver's version)
        self.silent = set()  # nodes whose daemon writes nothing
        self.stuck = set()  # nodes whose kubelet starts no pod
        self.most_withheld = 0
        self.api.put("podtemplates", TEMPLATE)
        self.api.put("npuclusterpolicies", {"metadata": {"name": "cluster"}, "spec": {}})

    def add(self, *names, driver=OLD, firmware=None, labels=None):
        for name in names:
            self.hosts[name] = HostRoot(self._directory / name, driver, firmware)
            self.fleet.add_nodes(name, chips=2, labels=labels)
            self._play_daemon(name)
            self._show_boot(name)

    def package(self, version=NEW, behaviour="", component="driver"):
        entries = [host.add_package(component, version, behaviour) for host in self.hosts.values()]
        return entries[0]

    def set_policy(self, **spec):
        self.fleet.patch("npuclusterpolicies", "cluster", {"spec": spec}, "")

    def set_label(self, node, **labels):
        self.fleet.patch("nodes", node, {"metadata": {"labels": labels}}, "")

    def add_holder(self, name, node, owned=True):
        owner = ("ReplicaSet", {"metadata": {"name": "serve", "uid": "1"}}) if owned else None
        self.fleet.add_pod(name, {"holds": "npu"}, owner, chips=0, spec={"nodeName": node})
        self._play_daemon(node)

    def npu_node(self, name):
        return self.fleet.get("npunodes", name, "")

    def upgrade(self, name):
        return self.npu_node(name)["status"].get("upgrade", {})

    def waits(self, name):
        return self.upgrade(name).get("state"), self.upgrade(name).get("reason")

    @property
    def states(self):
        return [self.upgrade(name).get("state") for name in self.hosts]

    @property
    def withheld(self):
        return [name for name in self.hosts if "maintenance" in self.npu_node(name).get("spec", {})]

    @property
    def runs(self):
        return [len(host.runs) for host in self.hosts.values()]

    @property
    def status(self):
        return self.fleet.get("npuclusterpolicies", "cluster", "").get("status", {})

    def component(self, name):
        return next((each for each in self.status.get("componentStatuses", ()) if each["name"] == name), {})

    def condition(self, kind):
        return next((each for each in self.status.get("conditions", ()) if each["type"] == kind), {})

    def boot(self, name):
        self.hosts[name].boot()
        self._show_boot(name)

    def _show_boot(self, name):
        self.fleet.patch("nodes", name, {"status": {"nodeInfo": {"bootID": self.hosts[name].boot_id}}}, "")

    def _play_daemon(self, name):
        host, found = self.hosts[name], self.npu_node(name)
        spec = found.get("spec", {})
        pods = (e["metadata"] for e in self.api.objects["pods"].values() if e["spec"].get("nodeName") == name)
        holders = [
            {"namespace": each["namespace"], "pod": each["name"], "podUID": each["uid"]}
            for each in pods
            if "holds" in each["labels"]
        ]
        version = "" if spec.get("releaseDriver") else host.loaded
        chips = [
            {"name": chip, "holdersKnown": True, "holders": holders if chip == "npu-0" else []}
            | ({"healthy": (name, chip, version) not in self.sick, "reason": "a fault"} if version else {})
            for chip in (("npu-0", "npu-1") if host.loaded else ())
        ]
        installation = AscendInstaller(host.root).installation()
        ready = {"status": "True"} if chips else {"status": "False", "message": "no NPU was found"}
        status = {
            "observedGeneration": found["metadata"]["generation"],
            "versions": {"daemon": "1", "driver": version.lower(), "firmware": installation.firmware},
            "installation": installation_json(installation),
            "devices": chips,
            "conditions": [{"type": "Ready", **ready}, {"type": "CordonsApplied", "status": "True"}],
        }
        if "maintenance" in spec:
            status["maintenance"] = {
                "driver": "Released" if spec.get("releaseDriver") else "Loaded",
                "holders": holders,
            }
        status |= {"upgrade": found["status"]["upgrade"]} if "upgrade" in found["status"] else {}
        if status != found["status"]:
            self.api.put("npunodes", found | {"status": status})

    async def _play_kubelet(self):
        for pod in list(self.api.objects["pods"].values()):
            name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
            if node in self.stuck:
                continue
            if "deletionTimestamp" in pod["metadata"]:
                self.fleet.remove(pod)
            elif name.startswith("npu-upgrade-") and "status" not in pod:
                request = Request.decode(pod["spec"]["containers"][0]["env"][-1]["value"])
                result = await asyncio.to_thread(run_step, self.hosts[node], request)
                self.end_pod(name, result.encode())

    def end_pod(self, name, message):
        if self.fleet.get("pods", name):
            state = {"terminated": {"reason": "Error", "message": message}}
            self.fleet.patch("pods", name, {"status": {"containerStatuses": [{"state": state}]}})

    async def play(self):
        await self._play_kubelet()
        for name in self.hosts.keys() - self.silent:
            self._play_daemon(name)
        self.most_withheld = max(self.most_withheld, len(self.withheld))
        await asyncio.sleep(0.005)

    async def until(self, condition, play=True):
        try:
            async with asyncio.timeout(40):
                while not condition():
                    await (self.play() if play else asyncio.sleep(0.005))
        except TimeoutError:
            raise AssertionError([self.upgrade(name) for name in self.hosts], self.status) from None

    async def settle(self, skipped=0):
        """Lets that many seconds pass, and plays until the controller asks for nothing more."""
        self.fleet.clock.skip(skipped)
        reconciler, looks = self.fleet.controller.reconcilers[1], []
        plain = type(reconciler).reconcile

        async def noted():
            seen = len(self.fleet.writes())
            seconds = await plain(reconciler)
            looks.append(seen == len(self.fleet.writes()))
            return seconds

        reconciler.reconcile = noted
        await self.until(lambda: reconciler.changed() or looks[-4:] == [True] * 4)
        del reconciler.reconcile

    async def finish(self):
        await self.until(lambda: set(self.states) == {"Done"} and self.status.get("phase") == "Ready")


@contextlib.asynccontextmanager
async def running(directory, template="installer"):
    async with fleets.running(directory, start=False) as fleet:
        fleet.options = dataclasses.replace(fleet.options, installer_template=template)
        await fleet.start()
        yield Upgrading(fleet, directory)

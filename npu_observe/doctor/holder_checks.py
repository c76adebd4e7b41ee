"""Checks that every holder of the chips can be seen and understood, by the daemon's rules."""

from collections.abc import Sequence

from dra.allocation import admission
from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Client, object_path
from dra.kube.objects.pod import parse_pod
from dra.kube.objects.resourceclaim import parse_claim
from dra.kubelet.pod_resources import PodResources
from dra.model.checks import Check, ok, skip, warn
from dra.model.claims import Claim, ClaimRef, PodRef
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.options import DriverMode
from dra.model.pods import Pod
from dra.model.readings import Partitions, Reading
from dra.node.drivers.device_plugin_ids import ForeignIds
from dra.policy import holders as rules
from dra.util.errors import UserError
from npu_observe.doctor.context import CheckContext

_FIXES = {
    UnknownCause.NO_API_SERVER: "give --kubeconfig",
    UnknownCause.POD_LIST: "let the daemon list and watch pods, and check its way to the API server",
    UnknownCause.CLAIM: "let the daemon get resourceclaims; delete a pod whose claim is gone",
    UnknownCause.POD_RESOURCES: (
        "run as root, with kubelet's pod-resources directory under --kubelet-dir; wait for init containers"
    ),
    UnknownCause.DEVICE_IDS: "let that pod end, or use a plugin that docs/reference/device-plugin.md lists",
    UnknownCause.PROCESSES: "find the process with the vendor's tool; end it, or run it with a claim",
}


async def check_holders(context: CheckContext, client: Client | None) -> list[Check]:
    observes = context.options.driver == DriverMode.OBSERVE_ONLY
    kubelet = PodResources(context.options.kubelet_dir)
    if not context.inventory.devices or (client is None and not observes):
        return []
    if client is None and context.options.use_api:
        return [skip("holders", "the API server cannot be asked", "correct what api-server reports")]
    if client is None and not kubelet.is_there():
        return [ok("holders", "with no API server and no kubelet, only the chips' readings are reported")]

    search = _HolderSearch(context)
    pods = await search.read_pods(client) if client else []
    await search.ask_kubelet(kubelet, pods, has_api=client is not None)
    if observes and all(each.devices for each in search.unknown):
        search.compare_with_use(has_api=client is not None)
    return [
        warn("holders", f"free and allocated figures are left out: {each.message}", _FIXES[each.cause])
        for each in search.unknown
    ] or [ok("holders", "every holder of the chips is known")]


class _HolderSearch:
    """Asks each source of claims once, and collects what it tells and what it fails to tell."""

    def __init__(self, context: CheckContext) -> None:
        self._check_context = context
        self._devices = {name: each.device for name, each in context.allocatable.items()}
        self._claims: list[Claim] = []
        self.unknown: list[UnknownHolder] = []

    async def read_pods(self, client: Client) -> list[Pod]:
        selector = f"spec.nodeName={self._check_context.options.node_name}"
        try:
            pods = list(map(parse_pod, await client.items(f"{CORE_API}/pods", fieldSelector=selector)))
        except UserError as error:
            self.unknown.append(UnknownHolder(UnknownCause.POD_LIST, str(error)))
            return []
        names = {(pod.namespace, name) for pod in filter(rules.has_started, pods) for name in pod.claims}
        for namespace, name in sorted(names):
            try:
                await self._read_claim(client, namespace, name)
            except UserError as error:
                self.unknown.append(UnknownHolder(UnknownCause.CLAIM, str(error)))
                if isinstance(error, ApiError):
                    break  # the other reads would fail in the same way
        return pods

    async def _read_claim(self, client: Client, namespace: str, name: str) -> None:
        found = await client.find(object_path(RESOURCE_API, "resourceclaims", name, namespace))
        driver, node = self._check_context.vendor.driver_name, self._check_context.options.node_name
        allocation = parse_claim(found, driver, node) if found else None
        if unknown := rules.unknown_results(f"{namespace}/{name}", allocation, self._devices):
            self.unknown.append(unknown)
        elif allocation:
            known = (each for each in allocation.results if each.device in self._devices)
            shares = tuple(admission.describe(each, self._devices[each.device]) for each in known)
            claim = allocation.claim
            self._claims.append(Claim(ref=claim.ref, trace_id="", shares=shares, pods=claim.pods))

    async def ask_kubelet(self, kubelet: PodResources, pods: Sequence[Pod], *, has_api: bool) -> None:
        vendor = self._check_context.vendor
        try:
            holders = await kubelet.holders({vendor.resource_domain})
        except UserError as error:
            if not has_api or any(rules.asks_for(pod, vendor.resource_domain) for pod in pods):
                self.unknown.append(UnknownHolder(UnknownCause.POD_RESOURCES, str(error)))
            return
        listed = {(each.namespace, each.pod) for each in holders}
        self.unknown += rules.unlisted_pods(pods, vendor.resource_domain, listed)
        vnpus = {
            name: chip.partitions.vnpus
            for name, chip in self._check_context.chips.items()
            if isinstance(chip.partitions, Partitions)
        }
        ids = ForeignIds(vendor, self._devices, lambda name: vnpus.get(name, ()))
        by_name = {(pod.namespace, pod.name): pod for pod in pods}
        for holder in holders:
            pod = by_name.get((holder.namespace, holder.pod))
            if pod and pod.finished:
                continue
            held, unknown = ids.resolve(holder, pod)
            self.unknown += filter(None, [unknown])
            ref, user = ClaimRef(holder.namespace, holder.pod, ""), PodRef(holder.pod, pod.uid if pod else "")
            self._claims.append(Claim(ref=ref, trace_id="", shares=held.shares, pods=(user,)))

    def compare_with_use(self, *, has_api: bool) -> None:
        if not has_api and not self._claims:
            self.unknown.append(UnknownHolder(UnknownCause.NO_API_SERVER, "there is no API server to ask"))
            return
        chips = self._check_context.chips
        readings = {name: each.reading for name, each in chips.items() if isinstance(each.reading, Reading)}
        self.unknown += rules.unexplained_use(readings, self._claims)

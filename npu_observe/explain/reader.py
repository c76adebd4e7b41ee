"""Reads what one run of `explain` needs, and each list only once."""

from collections import defaultdict

from dra.kube import features
from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Client, Json, object_path
from dra.kube.objects import npugroup
from dra.kube.objects.event import event_time
from dra.kube.objects.pod import claim_names
from npu_observe.cluster import snapshot
from npu_observe.cluster.access import Access
from npu_observe.cluster.scheduling import extended_resources
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.needs import Needs
from npu_observe.explain import pending


class Reader(Access):
    """The objects that concern one namespace's pods."""

    def __init__(self, client: Client, namespace: str) -> None:
        super().__init__(client)
        self.namespace = namespace
        self._classes: dict[str, Json] | None = None
        self._minor = 0
        self._warnings: dict[str, list[Json]] | None = None
        self._snapshots: dict[tuple[bool, bool], pending.PendingPods] = {}

    def path(self, api: str, resource: str) -> str:
        return f"{object_path(api, 'namespaces', self.namespace)}/{resource}"

    async def find(self, api: str, resource: str, name: str) -> Json | None:
        return await self.client.find(object_path(api, resource, name, self.namespace))

    async def pods(self, selector: str) -> list[Json]:
        return await self.client.items(self.path(CORE_API, "pods"), labelSelector=selector)

    async def groups(self) -> list[Json] | None:
        """Returns None if the user may not list them."""
        try:
            return await self.items_if_allowed(self.path(npugroup.API, npugroup.RESOURCE), "NpuGroups")
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    async def read_all_warnings(self) -> None:
        """For many pods, one list is cheaper than a list for each."""
        if self._warnings is None:
            selector = "involvedObject.kind=Pod,type=Warning"
            found = await self.items_if_allowed(
                self.path(CORE_API, "events"), "events", fieldSelector=selector
            )
            self._warnings = defaultdict(list)
            for each in sorted(found or (), key=event_time):
                self._warnings[each["involvedObject"].get("uid", "")].append(each)

    async def pod_events(self, pod: Json) -> list[Json]:
        return await self.events(pod) if self._warnings is None else self._warnings[pod["metadata"]["uid"]]

    async def needs(self, pod: Json) -> Needs:
        names = claim_names(pod)
        if self._classes is None and names:
            self._classes = await snapshot.read_classes(self)
            if self._classes is None:
                fix = "use Kubernetes 1.34 or later, with the DynamicResourceAllocation feature gate on"
                return Needs(
                    findings=[Finding(Cause.FEATURE_GATE, "the API server has no resource.k8s.io/v1", fix)]
                )
        elif self._classes is None and extended_resources.requested(pod["spec"]):
            with self.if_allowed("list DeviceClasses"):
                self._classes = await snapshot.read_classes(self)
        claims = {
            name: claim
            for name in names.values()
            if name and (claim := await self.find(RESOURCE_API, "resourceclaims", name))
        }
        if claims and not self._minor:
            self._minor = await features.minor_version(self.client)
        needs = pending.needs_of(pod, claims, self._classes or {}, self._minor)
        for template in filter(None, pending.claim_templates(pod).values()):
            if (unmade := pending.unmade(template)) in needs.findings:
                needs.findings[needs.findings.index(unmade)] = await self._why_unmade(pod, template)
        return needs

    async def _why_unmade(self, pod: Json, template: str) -> Finding:
        if await self.find(RESOURCE_API, "resourceclaimtemplates", template) is None:
            fix = f"create it in the namespace {self.namespace}"
            return Finding(Cause.CLAIM, f"ResourceClaimTemplate {template} does not exist", fix)
        failures = [e for e in await self.pod_events(pod) if e.get("reason") == "FailedResourceClaimCreation"]
        return pending.unmade(template, f": {failures[-1].get('message')}" if failures else " yet")

    async def cluster(self, needs: Needs) -> pending.PendingPods:
        classes = self._classes or {}
        # The slices also show what to ask for in place of a name that nobody serves.
        with_devices = bool(needs.demand.requests or (needs.extended and classes))
        key = with_devices, bool(needs.extended)
        if key not in self._snapshots:
            found = await snapshot.read_snapshot(
                self, self.namespace, classes, with_devices=key[0], with_pods=key[1]
            )
            self._snapshots[key] = pending.PendingPods(found)
        return self._snapshots[key]

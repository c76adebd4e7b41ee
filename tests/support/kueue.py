"""In place of Kueue, which is not packaged: minimal CRDs of our own, and its admission done by hand."""

from npu_observe.cluster.scheduling import cel
from tests.support import tools
from tests.support.manifests import documents
from tests.support.real_node import until

EXAMPLES = tools.REPOSITORY / "examples/kueue"
_GROUP = "kueue.x-k8s.io"
_SCOPES = {
    "ResourceFlavor": "Cluster",
    "ClusterQueue": "Cluster",
    "LocalQueue": "Namespaced",
    "Workload": "Namespaced",
}


def _definition(kind, scope):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{_GROUP}"},
        "spec": {
            "group": _GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta2", "served": True, "storage": True, "schema": schema}],
        },
    }


def define(cluster):
    cluster.apply([_definition(kind, scope) for kind, scope in _SCOPES.items()])
    cluster.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")


def _demand(cluster, spec, mappings):
    """A pod's requests under Kueue's quota names. Amounts for devices; the rest only by name."""
    [config] = documents(EXAMPLES / mappings)
    by_class = {name: m for m in config["resources"]["deviceClassMappings"] for name in m["deviceClassNames"]}
    demand = dict(spec["containers"][0]["resources"]["requests"])
    for found in cluster.list("DeviceClass"):
        name, resource = found["metadata"]["name"], found["spec"].get("extendedResourceName")
        if name in by_class and resource in demand:
            demand[by_class[name]["name"]] = demand.pop(resource)
    for reference in spec.get("resourceClaims", []):
        template = cluster.get("ResourceClaimTemplate", reference["resourceClaimTemplateName"])
        for request in (each["exactly"] for each in template["spec"]["spec"]["devices"]["requests"]):
            mapping, each = by_class[request["deviceClassName"]], 1
            for source in (source["capacity"] for source in mapping.get("sources", ())):
                selector = source["deviceSelector"]["cel"]["expression"]
                devices = (
                    d for d in cluster.published().values() if cel.selects(selector, source["driver"], d)
                )
                assert source["name"] in next(devices)["capacity"]
                each = int(request["capacity"]["requests"][source["name"]])
            demand[mapping["name"]] = each * request["count"]
    return demand


def flavor_with_quota(cluster, name, mappings="class-mappings.yaml"):
    """Follow a Job's queue to its flavor, and check the quota."""
    job = cluster.get("Job", name)
    assert job["spec"]["suspend"]
    local = cluster.get("LocalQueue", job["metadata"]["labels"][f"{_GROUP}/queue-name"])
    [group] = cluster.get("ClusterQueue", local["spec"]["clusterQueue"])["spec"]["resourceGroups"]
    [flavor] = group["flavors"]
    quotas = {resource["name"]: resource["nominalQuota"] for resource in flavor["resources"]}
    assert list(quotas) == group["coveredResources"]
    for resource, amount in _demand(cluster, job["spec"]["template"]["spec"], mappings).items():
        assert resource in quotas
        assert resource in ("cpu", "memory") or int(amount) <= quotas[resource]
    return flavor


def admit(cluster, name, mappings="class-mappings.yaml"):
    """Start a Job in its flavor, and return its pod's name."""
    flavor = flavor_with_quota(cluster, name, mappings)
    labels = cluster.get("ResourceFlavor", flavor["name"]).get("spec", {}).get("nodeLabels")
    cluster.patch("Job", name, {"spec": {"suspend": False, "template": {"spec": {"nodeSelector": labels}}}})
    [pod] = until(
        lambda: [p for p in cluster.list("Pod") if p["metadata"]["labels"].get("job-name") == name],
        "the Job's pod",
    )
    return cluster.wait_running(pod["metadata"]["name"])["metadata"]["name"]

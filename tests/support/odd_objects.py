"""Claims, pods and slices that are odd, yet that the real API server accepts, as tests/e2e checks."""

import json

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from npu_observe.demo.objects import DRIVER

NODE = "odd-node"
_RAW = {  # JSON that Python cannot write, and the string that stands for it until `encoded`
    "@deep-list": "[" * 1200 + "]" * 1200,
    "@deep-map": '{"a":' * 1200 + '"]}\\""' + "}" * 1200,
    "@fairly-deep": "[" * 600 + "]" * 600,
    "@long-number": "0." + "9" * 5000,
}


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def encoded(document):
    text = json.dumps(document)
    for mark, raw in _RAW.items():
        text = text.replace(f'"{mark}"', raw, 1)
    return text.encode()


def _some(required=None, **optional):
    fields = {
        key: each if isinstance(each, st.SearchStrategy) else st.just(each)
        for key, each in (required or {}).items()
    }
    return st.fixed_dictionaries(fields, optional=optional)


def _maybe_list(entries, **options):
    return st.none() | st.lists(entries, max_size=2, **options)


def _named(entries):
    return _maybe_list(entries, unique_by=lambda each: each["name"])


_TEXT = st.sampled_from(
    ["", "\ud83d", "\udc00x", "\0", "\x1b[2J", "\u2028", "\uffff", "😀", "a::5", "a:²:1"]
) | st.text(max_size=8)
_QUANTITY = st.sampled_from(
    ["0", "1", "50", "4Gi", "1e102", "1e3000", "1e-30", "1n", "0.5", "9" * 30, "8Ei", "+5", "1E3", "2E"]
)
_CAPACITIES = st.dictionaries(
    st.sampled_from(["coreCapacity", "memCapacity", "aiCore", f"{DRIVER}/aiCPU", "x"]), _QUANTITY, max_size=3
)
_TIME = st.sampled_from(
    [None, "0000-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
)
_VALUE = st.sampled_from([*_RAW, None, True, 2**200, -1e308, [], {}, [None]]) | _TEXT
_PARAMETERS = st.dictionaries(
    st.sampled_from(["kind", "template", "shared", "<<"]) | _TEXT, _VALUE, max_size=1
)
_OPAQUE = _some({"driver": st.sampled_from([DRIVER, "other.example"]), "parameters": _PARAMETERS})
_EXPRESSIONS = [
    "true",
    f'device.attributes["{DRIVER}"].text == "a"',
    f'device.attributes["{DRIVER}"].number + 1 > 0',
    f'device.capacity["{DRIVER}"].memCapacity.compareTo(quantity("1e102")) < 0',
    f'device.capacity["{DRIVER}"].memCapacity.asInteger() > 0',
    f'device.attributes["{DRIVER}"].release.major() > 0',
]
_TOLERATION = st.sampled_from(
    [{"operator": "Exists"}, {"key": "k"}, {"key": "k", "value": "v", "effect": "NoExecute"}]
)
_REQUEST = _some(
    {"deviceClassName": st.sampled_from(["odd-any", f"elastic.{DRIVER}"])},
    count=st.sampled_from([1, 2, 33, 2**63 - 1]),
    capacity=_some(requests=st.none() | _CAPACITIES),
    tolerations=_maybe_list(_TOLERATION),
    selectors=_maybe_list(_some({"cel": _some({"expression": st.sampled_from(_EXPRESSIONS)})})),
    fieldOfANewerRelease=_TEXT,
)


@st.composite
def claims(draw):
    """The spec is created first; the status, which may be empty, is then written to its own path."""
    request = draw(_REQUEST)
    is_listed = draw(st.booleans())
    requests = [
        {
            "name": "r",
            **({"firstAvailable": [{"name": "s", **request}]} if is_listed else {"exactly": request}),
        }
    ]
    configs = draw(_maybe_list(_some({"opaque": _OPAQUE}, requests=st.sampled_from([None, [], ["r"]]))))
    result = _some(
        {"request": "r/s" if is_listed else "r", "driver": DRIVER, "pool": NODE, "device": "npu-0"},
        consumedCapacity=st.none() | _CAPACITIES,
        shareID=st.just("c0ffee00-0000-4000-8000-000000000000"),
    )
    devices = {"results": draw(st.none() | st.lists(result, max_size=1))}
    devices["config"] = configs and [{"source": "FromClaim", **each} for each in configs]
    pod, group = {"resource": "pods"}, {"resource": "podgroups", "apiGroup": "scheduling.k8s.io"}
    consumers = st.sampled_from([None, [], *([{"name": "odd", "uid": "u", **each}] for each in (pod, group))])
    allocated = _some(
        {"allocation": _some({"devices": devices}, allocationTimestamp=_TIME)}, reservedFor=consumers
    )
    return {
        "metadata": {
            "name": "odd",
            "namespace": "default",
            "annotations": draw(st.none() | _some(note=_TEXT)),
        },
        "spec": {"devices": {"requests": requests, "config": configs}},
        "status": draw(st.just({}) | allocated),
    }


def pods():
    run = _some(startedAt=_TIME, reason=_TEXT, message=_TEXT)
    state = st.one_of(st.just({}), *(_some({kind: run}) for kind in ("running", "terminated", "waiting")))
    reported = _some(
        {"name": "main"}, state=state, lastState=state, containerID=_TEXT, restartCount=st.just(2**31 - 1)
    )
    limits = _some(**{"huawei.com/Ascend910": st.sampled_from(["0", "1", "1e15"]), "memory": _QUANTITY})
    resources = _some(
        claims=st.sampled_from([None, [{"name": "npu"}], [{"name": "npu", "request": "r"}]]), limits=limits
    )
    container = _some({"name": "main", "image": "i"}, resources=resources)
    source = st.sampled_from(["resourceClaimName", "resourceClaimTemplateName"])
    condition = _some(
        {"type": "PodScheduled", "status": _TEXT | st.just("True")}, lastTransitionTime=_TIME, message=_TEXT
    )
    annotations = _some(**{"traceparent": _TEXT, "huawei.com/AscendReal": _TEXT})
    spec = _some(
        {
            "containers": container.map(lambda each: [each]),
            "resourceClaims": source.map(lambda key: [{"name": "npu", key: "odd"}]),
        },
        nodeName=st.just(NODE),
        tolerations=_maybe_list(_TOLERATION),
        fieldOfANewerRelease=_TEXT,
    )
    status = _some(
        {"phase": st.sampled_from(["Pending", "Running", "Failed"])},
        conditions=st.none() | condition.map(lambda each: [each]),
        containerStatuses=_named(reported),
        resourceClaimStatuses=_named(
            _some({"name": "npu"}, resourceClaimName=st.sampled_from([None, "odd"]))
        ),
        message=_TEXT,
    )
    metadata = _some({"name": "odd", "namespace": "default"}, annotations=st.none() | annotations)
    return _some({"metadata": metadata, "spec": spec, "status": status})


def slices():
    attributes = _some(
        text=_some({"string": _TEXT}),
        vnpuMode=_some({"string": _TEXT | st.just("soft")}),
        vnpuTemplate0=_some({"string": _TEXT}),
        number=_some({"int": st.sampled_from([0, 2**63 - 1, -(2**63)])}),
        release=_some({"version": st.sampled_from(["1.0.0", "18446744073709551615.0.0-a.1+b"])}),
    )
    capacity = _CAPACITIES.map(lambda amounts: {name: {"value": each} for name, each in amounts.items()})
    device = _some(
        {"name": st.sampled_from(["npu-0", "npu-1", "placeholder-00"])},
        attributes=st.none() | attributes,
        capacity=st.none() | capacity,
        allowMultipleAllocations=st.booleans(),
        taints=_maybe_list(_some({"key": "k", "effect": "NoSchedule"}, timeAdded=_TIME)),
        fieldOfANewerRelease=_TEXT,
    )
    counts = {
        "generation": st.sampled_from([0, 1, 2**63 - 1]),
        "resourceSliceCount": st.sampled_from([1, 1, 2**63 - 1]),
    }
    spec = _some(
        {"driver": DRIVER, "nodeName": NODE, "pool": _some({"name": NODE, **counts})}, devices=_named(device)
    )
    return _some({"metadata": {"name": "odd"}, "spec": spec})

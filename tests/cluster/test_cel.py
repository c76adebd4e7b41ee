import pytest

from npu_observe.cluster.scheduling.cel import CannotTellError, MissingKeyError, selects

pytest.importorskip("cel_expr_python")

DEVICE = {
    "attributes": {
        "id": {"int": 3},
        "chip": {"string": "910B4"},
        "spare": {"bool": False},
        "firmware": {"version": "1.10.0-rc.2"},
        "resource.kubernetes.io/numaNode": {"int": 1},
    },
    "capacity": {"memory": {"value": "32Gi"}},
}


def evaluate(expression):
    expression = expression.replace("@", 'device.attributes["npu.example"]')
    return selects(expression.replace("$", 'device.capacity["npu.example"].memory'), "npu.example", DEVICE)


@pytest.mark.parametrize(
    "expression",
    [
        'device.driver == "npu.example" && !device.allowMultipleAllocations',
        "@.id in [2, 3] && !@.spare",
        '@.id != "3"',
        '@.chip.lowerAscii().matches("^910b")',
        "device.attributes['resource.kubernetes.io'].numaNode == 1",
        "cel.bind(npu, @, npu.?absent.orValue(7) == 7)",
        '!has(device.attributes["other.example"].id) && size(device.capacity["other.example"]) == 0',
        '!("other.example" in device.attributes)',
        "@.absent == 1 || true",
        '$ == quantity("32768Mi") && $.compareTo(quantity("32G")) == 1',
        '$.sub(quantity("31Gi")).add(1).asInteger() == 1073741825',
        'quantity("500m").isLessThan(quantity("0.6")) && !quantity("1500m").isInteger()',
        'quantity("1e3") == quantity("1k") && quantity("2E").asApproximateFloat() == 2e18',
        'isQuantity("1Ki") && !isQuantity("1KB") && sign(quantity("-1")) == -1',
        '@.firmware.isGreaterThan(semver("1.9.0")) && @.firmware.isLessThan(semver("1.10.0"))',
        '@.firmware.isLessThan(semver("1.10.0-rc.10")) && @.firmware.minor() == 10',
    ],
)
def test_kubernetes_dialect(expression):
    assert evaluate(expression) is True
    assert evaluate(f"!({expression})") is False


@pytest.mark.parametrize("expression", ["@.numa == 0", 'device.attributes["other.example"].numa == 0'])
def test_a_missing_attribute_is_an_error_not_false(expression):
    with pytest.raises(MissingKeyError, match="numa"):
        evaluate(expression)


@pytest.mark.parametrize("expression", ['url("http://a").getHost() == "a"', '$ == quantity("lots")', "@.id"])
def test_what_cannot_be_evaluated_is_not_guessed(expression):
    with pytest.raises(CannotTellError):
        evaluate(expression)

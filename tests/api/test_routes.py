import json
import urllib.error
import urllib.request

import pytest


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/v1/allocations?limit=-1", 400),
        ("/api/v1/allocations?limit=%C2%B2", 400),
        ("/api/v1/allocations/absent", 404),
        ("/assets/..%2Froutes.py", 404),
    ],
)
def test_a_bad_request_is_refused(node, path, status):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(node.url + path)
    with refusal.value as answer:
        assert answer.status == status


def test_the_list_of_allocations_can_be_limited(node):
    with urllib.request.urlopen(f"{node.url}/api/v1/allocations?limit=2") as answer:
        assert [each["pods"] for each in json.load(answer)["allocations"]] == [["train"], ["broken"]]

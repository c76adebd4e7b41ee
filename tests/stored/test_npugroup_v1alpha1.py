"""npugroup-v1alpha1 has an NpuGroup with every field. That file never changes."""

import json
from pathlib import Path

from dra.kube.objects import npugroup_status
from tests.support import chart

OBJECT = json.loads((Path(__file__).with_name("npugroup-v1alpha1") / "npugroup.json").read_text())


def test_the_object_is_read_and_written_without_loss():
    found = npugroup_status.parse(OBJECT)
    assert found.status.lost_until(found.status.waiting_since + 10) == 45
    assert npugroup_status.status_update(found, found.status) == OBJECT


def test_the_charts_definition_has_every_field():
    assert list(chart.undefined({"status": OBJECT["status"]}, chart.schema_of("npugroups"))) == []

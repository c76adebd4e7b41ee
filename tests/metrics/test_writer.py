"""Our writer against prometheus-client's, given the same series."""

import random
import sys

import pytest
from prometheus_client import exposition, parser
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.openmetrics import exposition as openmetrics_exposition
from prometheus_client.openmetrics import parser as openmetrics_parser

from npu_observe.metrics import exporter
from npu_observe.metrics.compat.gauges import gauge
from npu_observe.metrics.exposition import Family, MetricWriter

PIECES = ("", "a", " ", "\\", '"', "\n", "\\n", "\r", "\t", "{", "}", ",", "=", "#", "昇腾", "😀", "# EOF")
PACKAGE = exporter.__package__
FAMILIES = sorted(
    {
        value
        for name, module in list(sys.modules.items())
        if name.startswith(PACKAGE)
        for value in vars(module).values()
        if isinstance(value, Family)
    }
    | {gauge("npu_chip_info_power")},
    key=lambda family: family.name,
)

both_formats = pytest.mark.parametrize("openmetrics", [False, True], ids=["text", "openmetrics"])


class Library(list):
    def collect(self):
        return self


def written(openmetrics, names, values):
    """Every declared family, with random text in the labels `node` and `names`: ours, and the library's."""
    chance = random.Random(7)

    def text():
        return "".join(chance.choices(PIECES, k=chance.randrange(6)))

    node = 'n"\\\n'
    writer, library = MetricWriter(node), Library()
    for family in FAMILIES:
        kind = CounterMetricFamily if family.name.endswith("_total") else GaugeMetricFamily
        library.append(kind(family.name, family.help, labels=("node", *names)))
        for index, value in enumerate(values):
            first, second = text(), f"{index}{text()}"
            writer.about(**{names[0]: first}).add(family, value, **{names[1]: second})
            library[-1].add_metric((node, first, second), value)
    ours = writer.encode(openmetrics) + (b"# EOF\n" if openmetrics else b"")
    return ours, (openmetrics_exposition if openmetrics else exposition).generate_latest(library)


@both_formats
def test_headings_and_escapes_are_the_librarys_byte_for_byte(openmetrics):
    assert len(FAMILIES) > 50
    # The library also sorts labels and spells every number as a float, so these leave it nothing to change.
    ours, theirs = written(openmetrics, ("pod", "template"), (0.0, 0.25, 71.5, 1e-07))
    assert ours.split(b"\n") == theirs.split(b"\n")


@both_formats
def test_any_label_order_and_any_number_mean_what_the_librarys_do(openmetrics):
    values = (0, True, False, 68719476736, 2**53, 1798178981.5212176, 1e22, 5e-324, 1 / 3)
    parse = (openmetrics_parser if openmetrics else parser).text_string_to_metric_families
    ours, theirs = (list(parse(data.decode())) for data in written(openmetrics, ("device", "claim"), values))
    assert sum(len(family.samples) for family in ours) == len(FAMILIES) * len(values)
    assert ours == theirs

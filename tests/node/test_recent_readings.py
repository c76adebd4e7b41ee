from dra.model.readings import Reading
from dra.node.recent_readings import RecentReadings
from tests.support.clocks import SkippingClock


def test_only_the_known_values_of_the_last_minute_count():
    clock = SkippingClock()
    recent = RecentReadings(clock)
    for use, hertz in ((1.0, 1800), (0.5, 1200), (None, None), (0.2, 800)):
        clock.skip(22)
        recent.add("npu-0", Reading(utilization_ratio=use, clock_hertz={"ai_core": hertz} if hertz else {}))
    assert (recent.mean_use["npu-0"], recent.highest_clock["npu-0"]) == (0.35, 1200)
    clock.skip(61)
    recent.add("npu-0", Reading())
    assert (recent.mean_use["npu-0"], recent.highest_clock["npu-0"]) == (None, None)

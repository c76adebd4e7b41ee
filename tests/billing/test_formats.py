from npu_observe.billing.formats import as_table
from npu_observe.billing.period import Period
from npu_observe.billing.report import Report
from npu_observe.billing.rows import Hours, Row


def test_a_fall_of_a_few_seconds_is_not_shown_as_minus_zero():
    rows = [Row("lab", "910B4", Hours(-0.003, -0.5, 0.003))]
    (line,) = (each for each in as_table(Report(Period(0, 60), rows, [])).splitlines() if "910B4" in each)
    assert line.split() == ["lab", "910B4", ">-0.01", "-0.50", "0.00", "<0.01", "-"]

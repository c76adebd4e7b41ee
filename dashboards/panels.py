"""The few kinds of panel, variable and link that all dashboards are made of."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

with warnings.catch_warnings():
    # The SDK favours a schema that Grafana's dashboard sidecar and older versions cannot load.
    warnings.simplefilter("ignore", DeprecationWarning)
    from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries

Panel = stat.Panel | table.Panel | timeseries.Panel
Variable = dashboard.QueryVariable | dashboard.DatasourceVariable | dashboard.TextBoxVariable
_AnyPanel = TypeVar("_AnyPanel", stat.Panel, table.Panel, timeseries.Panel)

RATIO, BYTES, COUNT, SECONDS = "percentunit", "bytes", "short", "s"
NEEDS_RULES = "No data; needs the recording rules"
_TAG = "npu-observe"
_WIDTH = 24
_SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")


class Column(NamedTuple):
    """One column of a table panel."""

    title: str
    expr: str
    unit: str | None = COUNT  # None: only the query's labels are shown


class DataLink(NamedTuple):
    """A link from a table's column to another dashboard."""

    title: str
    url: str


def _drill_down(title: str, name: str, variable: str, value: str) -> DataLink:
    kept = "${datasource:queryparam}&${__url_time_range}"
    return DataLink(title, f"/d/{_TAG}-{name}?var-{variable}={value}&{kept}")


_CELL = "${__value.raw}"
_COLUMN_LINKS = {
    "node": [_drill_down("This node", "node", "node", _CELL)],
    "namespace": [_drill_down("This tenant", "tenants", "namespace", _CELL)],
    "claim": [
        _drill_down("Its namespace's traces", "allocations", "namespace", "${__data.fields.namespace}")
    ],
}


def _described(panel: _AnyPanel, title: str, description: str) -> _AnyPanel:
    return panel.title(title).description(description).datasource(_SOURCE)


def _query(index: int, expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(_SOURCE).ref_id(chr(ord("A") + index)).expr(expr)


def number(
    title: str, description: str, expr: str, unit: str = COUNT, *, bad_from: float | None = None
) -> stat.Panel:
    steps = [model.Threshold(color="text")]
    if bad_from is not None:
        steps.append(model.Threshold(value=bad_from, color="red"))
    return (
        _described(stat.Panel(), title, description)
        .unit(unit)
        .with_target(_query(0, expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(style.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def graph(
    title: str, description: str, unit: str, lines: Mapping[str, str], *, exemplars: bool = False
) -> timeseries.Panel:
    """`lines` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)
    panel = (
        _described(timeseries.Panel(), title, description)
        .unit(unit)
        .min(0)
        .span_nulls(False)
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(tooltip)
    )
    for index, (name, expr) in enumerate(lines.items()):
        panel.with_target(_query(index, expr).range().legend_format(name).exemplar(exemplars))
    return panel


def listing(
    title: str,
    description: str,
    labels: str,
    columns: Sequence[Column],
    *,
    largest_first: str | None = None,
    links: Mapping[str, Sequence[DataLink]] | None = None,
) -> table.Panel:
    """A row for each set of labels. `labels` orders them, and the columns' values follow."""
    panel = _described(table.Panel(), title, description).filterable(True)
    names = labels.split(", ")
    fields = {}
    for index, column in enumerate(columns):
        panel.with_target(_query(index, column.expr).instant().format(PromQueryFormat.TABLE))
        fields[f"Value #{chr(ord('A') + index)}" if len(columns) > 1 else "Value"] = column
        if column.unit:
            panel.override_by_name(column.title, [model.DynamicConfigValue(id_val="unit", value=column.unit)])
    organized = {
        "excludeByName": {"Time": True}
        | {field: True for field, column in fields.items() if not column.unit},
        "renameByName": {field: column.title for field, column in fields.items()},
        "indexByName": {name: index for index, name in enumerate([*names, *fields])},
    }
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=organized))
    # Prometheus's order is arbitrary. This transformation sorts by one field, and keeps the order of ties.
    for name in reversed(names):
        by_label = {"sort": [{"field": name}]}
        panel.with_transformation(model.DataTransformerConfig(id_val="sortBy", options=by_label))
    for name, targets in {**_COLUMN_LINKS, **(links or {})}.items():
        if name in names and targets:
            value = [link._asdict() for link in targets]
            panel.override_by_name(name, [model.DynamicConfigValue(id_val="links", value=value)])
    first = common.TableSortByFieldState().display_name(largest_first or names[0]).desc(bool(largest_first))
    return panel.sort_by([first])


def choice(label: str, selector: str, *, several: bool = True) -> dashboard.QueryVariable:
    variable = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if several:
        everything = model.VariableOption(text="All", value="$__all")
        variable.multi(True).include_all(True).all_value(".*").current(everything)
    return variable


def source(name: str, label: str, plugin: str) -> dashboard.DatasourceVariable:
    return dashboard.DatasourceVariable(name).label(label).type(plugin)


def text_box(name: str, label: str, default: str) -> dashboard.TextBoxVariable:
    current = model.VariableOption(text=default, value=default)
    return dashboard.TextBoxVariable(name).label(label).default_value(default).current(current)


def board(
    name: str, title: str, description: str, variables: Sequence[Variable], lines: Sequence[Sequence[Panel]]
) -> model.Dashboard:
    """Each line's panels share its width equally."""
    others = dashboard.DashboardLink("NPU").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    builder = (
        dashboard.Dashboard(f"NPU / {title}")
        .uid(f"{_TAG}-{name}")
        .description(description)
        .tags([_TAG])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .variables([source("datasource", "Prometheus", "prometheus"), *variables])
    )
    top = count = 0
    for line in lines:
        height, width = 4 if isinstance(line[0], stat.Panel) else 9, _WIDTH // len(line)
        for index, panel in enumerate(line):
            count += 1
            builder.with_panel(
                panel.id(count).grid_pos(model.GridPos(h=height, w=width, x=index * width, y=top))
            )
        top += height
    built = builder.build()
    for link in built.links or ():
        link.placement = None  # type: ignore[assignment]  # the default hides links in a menu
    return built

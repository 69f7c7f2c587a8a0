"""What the engines and their GPUs reported."""

from collections.abc import Iterator, Sequence

from anvil.report.cells import Cells, Runs, known
from anvil.report.plots.charts import Axis, Row, row_label
from anvil.report.plots.figure import Figure, Panel, figure_of, interleaved, row_panels
from anvil.report.values import figure, label_of, title_of

_RANGE = "The mark is the median, and the bar runs from the lowest run to the highest."


def _rows(cells: Cells, metric: str) -> Iterator[tuple[Row, Sequence[Runs]]]:
    for runs in cells.all_runs():
        if (value := runs.median(metric)) is not None:
            values, style = known(runs.rows, metric), cells.arms.index(runs.arm)
            label, span = row_label(runs.cell, runs.arm), (min(values), max(values))
            yield Row(label, figure(value), style, value, span, not runs.eligible), [runs]


def _panels(cells: Cells, *metrics: str) -> list[Panel]:
    return interleaved(
        [row_panels(title_of(m), list(_rows(cells, m)), Axis(label_of(m))) for m in metrics]
    )


def acceptance(cells: Cells) -> Figure:
    panels = _panels(cells, "spec_accept_len", "spec_accept_rate")
    caption = f"Acceptance length is the tokens gained in each step; 1 is no gain. {_RANGE}"
    return figure_of(cells, "Speculative decoding", caption, panels)


def gpus(cells: Cells) -> Figure:
    metrics = ("tokens_per_joule", "gpu_power_mean_w", "gpu_memory_max_mib", "gpu_clock_min_mhz")
    return figure_of(cells, "GPUs", _RANGE, _panels(cells, *metrics))

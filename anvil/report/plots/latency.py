"""How latency is spread over requests, and what a warm cache does to it."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
from markupsafe import Markup

from anvil.evidence.bundle import Bundle
from anvil.report.cells import Cells, Runs
from anvil.report.plots.charts import Axis, Point, Row, Series, lines_chart, row_label
from anvil.report.plots.figure import Figure, Panel, figure_of, interleaved, row_panels
from anvil.report.plots.load import FIRST_OUTPUT, THROUGHPUT, families
from anvil.report.requests import requests_of
from anvil.report.values import figure, title_of, unit_of

_LATENCIES = ("time_to_first_output", "e2e")
_MOST_STEPS = 200
_SHARE = Axis("Requests at least this quick (%)", percent=True, ticks=(0, 0.25, 0.5, 0.75, 1))


def _warmed(cells: Cells, metric: str) -> Iterator[tuple[Row, Sequence[Runs]]]:
    for name, runs in families(cells, "cold|warm").items():
        found = {(each.arm, each.place.attempted_warmth): each for each in runs}
        for style, arm in enumerate(cells.arms):
            if (cold := found.get((arm, "cold"))) and (warm := found.get((arm, "warm"))):
                before, after = cold.median(metric), warm.median(metric)
                if before is not None and after is not None:
                    note = f"{figure(before)} → {figure(after)}"
                    hollow = not (cold.eligible and warm.eligible)
                    row = Row(row_label(name, arm), note, style, after, (before, after), hollow)
                    yield row, (cold, warm)


def cold_and_warm(cells: Cells) -> Figure:
    groups = [
        row_panels(title_of(metric), list(_warmed(cells, metric)), Axis(f"Cold → warm ({unit})"))
        for metric in (FIRST_OUTPUT, THROUGHPUT)
        if (unit := unit_of(metric))
    ]
    caption = "Each line runs from the cold prompt's median, a tick, to the warm one's, a mark."
    return figure_of(cells, "Cold against warm", caption, interleaved(groups))


def _percentiles(cells: Cells, latency: str) -> Iterator[tuple[Row, Sequence[Runs]]]:
    for runs in cells.all_runs():
        found = {rank: runs.median(f"{latency}_{rank}_ms") for rank in ("p50", "p90", "p95", "p99")}
        ranks = {rank: value for rank, value in found.items() if value is not None}
        if "p50" in ranks:
            last, values = list(ranks)[-1], list(ranks.values())
            note = f"{last} {figure(ranks[last])}"
            style, span = cells.arms.index(runs.arm), (values[0], values[-1])
            label = row_label(runs.cell, runs.arm)
            yield Row(label, note, style, values[0], span, not runs.eligible, values[1:]), [runs]


def _steps(values: list[float]) -> list[Point]:
    ordered = np.sort(values)
    picks = np.unique(np.linspace(0, len(values) - 1, _MOST_STEPS).round().astype(int))
    steps = (Point(float(ordered[at]), (int(at) + 1) / len(values)) for at in picks)
    return [Point(float(ordered[0]), 0), *steps]


def _curves(cells: Cells, bundle: Bundle) -> Iterator[Panel]:
    @cache
    def times(cell: str, arm: str) -> dict[str, list[float]]:
        found: dict[str, list[float]] = {latency: [] for latency in _LATENCIES}
        for row in cells.runs[cell][arm].rows:
            for request in requests_of(bundle, row):
                for latency, values in found.items():
                    if not request["failure"] and request[f"{latency}_ms"] is not None:
                        values.append(request[f"{latency}_ms"])
        return found

    def draw(cell: str, latency: str, runs: list[Runs]) -> Markup:
        series = [
            Series(cells.arms.index(each.arm), _steps(times(cell, each.arm)[latency]), steps=True)
            for each in runs
        ]
        return lines_chart(cell, series, Axis(f"{title_of(latency)} (ms)"), _SHARE)

    for cell in cells.gated_first():
        for latency in _LATENCIES:
            by_arm = cells.runs[cell].values()
            if runs := [each for each in by_arm if each.median(f"{latency}_p50_ms") is not None]:
                note = ", ".join(f"{each.arm} is ineligible" for each in runs if not each.eligible)
                yield Panel(cell, partial(draw, cell, latency, runs), runs, note)


def distributions(cells: Cells, bundle: Bundle | None) -> Figure:
    title = "Latency distributions"
    if bundle:
        caption = "Every passed request, over all blocks. Left is quicker, and steep is steady."
        return figure_of(cells, title, caption, list(_curves(cells, bundle)))
    groups = [
        row_panels(title_of(name), list(_percentiles(cells, name)), Axis(f"{title_of(name)} (ms)"))
        for name in _LATENCIES
    ]
    caption = "The mark is p50, and the ticks are those of p90, p95 and p99 that are reported."
    return figure_of(cells, title, caption, interleaved(groups))

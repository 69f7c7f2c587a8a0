"""One row for each arm, cell, block and repeat: its figures, and whether they may be used."""

import attrs

from anvil.decide import treatment
from anvil.decide.evidence import CellRun, Part
from anvil.decide.intervals import at_least
from anvil.decide.metrics import measure_all
from anvil.decide.metrics.base import Figure
from anvil.decide.samples import Samples
from anvil.formats.plan import Cell


@attrs.frozen(kw_only=True, eq=False)
class Row:
    arm: str
    block: int
    cell: Cell
    run: CellRun
    samples: Samples
    figures: dict[str, Figure]
    cache: treatment.Cache
    breaches: dict[str, float]  # why it is ineligible, each with its figure


def rows_of(part: Part, cells: dict[str, Cell]) -> list[Row]:
    rows = []
    for arm, launch in sorted(part.launches.items()):
        cache = treatment.Cache(launch)
        for run in launch.cells:
            samples = attrs.evolve(
                run.tally.samples,
                spec_drafts=treatment.counter_delta(run, "spec_drafts"),
                spec_accepted=treatment.counter_delta(run, "spec_accepted"),
            )
            rows.append(
                Row(
                    arm=arm,
                    block=part.block,
                    cell=cells[run.cell],
                    run=run,
                    samples=samples,
                    figures=measure_all(samples),
                    cache=cache,
                    breaches=_breaches(run, cells[run.cell], cache),
                )
            )
    # Missing with the cache off is a result, but only beside an arm that shows the cell was warm.
    was_warm = {
        row.cell.id
        for row in rows
        if row.cache.reported and len(row.samples) and "cache-not-warm" not in row.breaches
    }
    for row in rows:
        if row.cache.off and row.cell.id in was_warm:
            row.breaches.pop("cache-not-warm", None)
    return rows


def _breaches(run: CellRun, cell: Cell, cache: treatment.Cache) -> dict[str, float]:
    tally = run.tally
    error_rate = len(tally.failures) / max(1, tally.attempted)
    whole = run.finished is not None and tally.attempted == cell.requests
    within = at_least(cell.max_error_rate, error_rate) and len(tally.samples)
    found = {
        "incomplete": None if whole else tally.attempted / cell.requests,
        "errors": None if within else error_rate,
        "cache-not-cold": cache.not_cold(run) if cell.cache == "cold" else None,
        "cache-not-warm": cache.not_warm(run) if cell.cache == "warm" else None,
        "length-not-fixed": treatment.length_not_fixed(run, cell),
        "prompt-truncated": treatment.prompt_truncated(run, cell),
        "foreign-traffic": treatment.foreign_traffic(run, cell),
    }
    return {code: figure for code, figure in found.items() if figure is not None}

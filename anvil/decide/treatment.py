"""Did a run of a cell get the treatment that its label claims? Measurements decide.

Each check gives the figure that shows a breach, or None.
"""

import math

import numpy as np

from anvil.decide.evidence import CellRun, Launch
from anvil.formats.plan import Cell

COLD_ALLOWS = 0.05
WARM_NEEDS = 0.80
FOREIGN_ALLOWS = 0.01


def counter_delta(run: CellRun, name: str) -> float:
    """NaN where the counter is absent or was reset."""
    if run.finished is None:
        return math.nan
    before, after = getattr(run.finished.before, name), getattr(run.finished.after, name)
    return math.nan if before is None or after is None or after < before else float(after - before)


class Cache:
    """What a launch's probes and requests show of its prefix cache."""

    def __init__(self, launch: Launch) -> None:
        warm_up = launch.warm_up
        unrelated = warm_up.unrelated if warm_up else []
        probes = [*unrelated, *(warm_up.repeated + warm_up.others if warm_up else [])]
        counts = {probe.cached_tokens for probe in probes if probe.cached_tokens is not None}
        for run in launch.cells:
            cached = run.tally.samples.cached_tokens
            counts.update(map(int, set(cached[~np.isnan(cached)].tolist())))
        self.reported = bool(counts)
        self.off = self.reported and not any(counts)
        # Engines that cache in blocks report whole blocks, and their sizes are multiples of 16.
        step = math.gcd(*counts)
        self.block = step if step and step % 16 == 0 else 1
        # No more than the probe has besides its own words can be template.
        self.template = max(
            [0]
            + [
                min(probe.cached_tokens or 0, (probe.prompt_tokens or 0) - probe.words)
                for probe in unrelated
            ]
        )

    def _beyond_template(self, run: CellRun) -> tuple[float, float, int]:
        """Cached tokens, prompt tokens and requests."""
        samples = run.tally.samples
        known = ~np.isnan(samples.prompt_tokens) & self.reported
        # A server that reports hits at all may leave the field out where there were none.
        cached = np.nan_to_num(samples.cached_tokens[known]) - self.template
        rest = samples.prompt_tokens[known] - self.template
        return float(cached.clip(0).sum()), float(rest.clip(0).sum()), int(known.sum())

    def not_cold(self, run: CellRun) -> float | None:
        cached, rest, _ = self._beyond_template(run)
        return cached / rest if rest and cached > COLD_ALLOWS * rest else None

    def not_warm(self, run: CellRun) -> float | None:
        cached, rest, requests = self._beyond_template(run)
        needed = WARM_NEEDS * rest - self.block * requests
        return cached / rest if rest and cached < needed else None


def length_not_fixed(run: CellRun, cell: Cell) -> float | None:
    lengths = run.tally.samples.completion_tokens
    # One token is let go: engines differ on whether the last is counted.
    wrong = abs(lengths - cell.output_tokens) > 1
    return float(lengths[wrong].mean()) if cell.fixed_length and wrong.any() else None


def prompt_truncated(run: CellRun, cell: Cell) -> float | None:
    """A word is at least a token. The 32 leaves room for arms with different chat templates."""
    counted = run.tally.samples.prompt_tokens
    short = counted < np.maximum(0.9 * run.tally.prompt_words, 0.9 * cell.context - 32)
    return float(counted[short].min()) if short.any() else None


def foreign_traffic(run: CellRun, cell: Cell) -> float | None:
    tally = run.tally
    # Where a count is unknown, suppose the most that we asked for.
    unknown = (len(tally.failures) + tally.estimated) * cell.output_tokens
    ours = float(tally.samples.completion_tokens.sum()) + unknown
    foreign = counter_delta(run, "generated_tokens") - ours
    return foreign / ours if ours and foreign > FOREIGN_ALLOWS * ours else None

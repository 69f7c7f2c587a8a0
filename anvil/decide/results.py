"""All the rows and scores of a campaign, arranged for gates and findings to read."""

import math
import statistics
from collections import defaultdict

from anvil.decide.evidence import Evidence
from anvil.decide.quality import score
from anvil.decide.rows import Row, rows_of


class Results:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.plan = plan = evidence.plan
        self.cells = {cell.id: cell for cell in plan.cells}
        self.counted = evidence.counted()
        self.rows = [row for part in self.counted.values() for row in rows_of(part, self.cells)]
        self.quality = [
            score(plan, part, launch, run)
            for part in evidence.parts
            for _, launch in sorted(part.launches.items())
            for run in launch.suites
        ]
        self._by_block: dict[tuple[str, str], dict[int, list[Row]]] = defaultdict(dict)
        for row in self.rows:
            self._by_block[row.arm, row.cell.id].setdefault(row.block, []).append(row)

    def by_block(self, arm: str, cell: str) -> dict[int, list[Row]]:
        return self._by_block.get((arm, cell), {})

    def rows_for(self, arm: str, cell: str) -> list[Row]:
        return [row for repeats in self.by_block(arm, cell).values() for row in repeats]

    def figures(self, arm: str, cell: str, metric: str) -> dict[int, float | None]:
        """A launch gives one number: the median of its repeats."""
        figures: dict[int, float | None] = {}
        for block, repeats in self.by_block(arm, cell).items():
            known = [v for row in repeats if (v := row.figures[metric].value) is not None]
            figures[block] = statistics.median(known) if len(known) == len(repeats) else None
        return figures

    def pairs(self, arm: str, cell: str, metric: str) -> list[tuple[float, float]] | None:
        """(arm, incumbent) in each block that ran both. None if any is null or not above zero."""
        ours = self.figures(arm, cell, metric)
        theirs = self.figures(self.plan.incumbent, cell, metric)
        pairs = [(ours[block] or 0.0, theirs[block] or 0.0) for block in ours if block in theirs]
        return pairs if pairs and min(map(min, pairs)) > 0 else None


def log_ratios(pairs: list[tuple[float, float]]) -> list[float]:
    return [math.log(ours / theirs) for ours, theirs in pairs]

import attrs

from anvil.decide import wording
from anvil.decide.gates.base import GateKind, Outcome, Trial
from anvil.decide.intervals import at_least
from anvil.formats.plan import Gate
from anvil.formats.units import Portion
from anvil.suites import SUITES


@attrs.frozen
class _Count:
    effort: str
    planned: int
    attempted: int
    failed: int
    # In runs of a block that were later repeated. A retry never erases a failure.
    earlier_attempted: int
    earlier_failed: int

    @property
    def best_rate(self) -> float:
        """The pass rate, were every case still to come to pass."""
        with_earlier = (self.failed + self.earlier_failed) / (self.planned + self.earlier_attempted)
        return 1 - max(self.failed / self.planned, with_earlier)


def _counts(gate: Gate, trial: Trial) -> list[_Count]:
    results, name = trial.results, gate.suite or ""
    suite = results.plan.suites[name]
    planned = len(SUITES[suite.kind].cases(results.plan, name, 1)) * suite.blocks
    counts = []
    for effort in suite.reasoning_effort:
        counted: list[bool] = []
        earlier: list[bool] = []
        for run in results.quality:
            if (run.arm, run.run.suite, run.run.reasoning_effort) == (
                trial.candidate,
                name,
                effort,
            ):
                pool = counted if results.counted.get(run.part.block) is run.part else earlier
                pool += [case.failure is not None for case in run.cases]
        counts.append(
            _Count(effort, planned, len(counted), sum(counted), len(earlier), sum(earlier))
        )
    return counts


class MinPassRate(GateKind):
    """The share of a suite's cases that the candidate must pass, at each reasoning effort."""

    value = Portion
    can_fail_early = True
    reads = "suite"

    def describe(self, gate: Gate) -> str:
        return f"at least {wording.percent(gate.threshold)} of the {gate.suite} cases pass"

    def judge(self, gate: Gate, trial: Trial) -> Outcome:
        counts = _counts(gate, trial)
        worst = min(counts, key=lambda count: count.best_rate)
        passed = worst.attempted - worst.failed
        shown = f"{passed} of {worst.attempted} {gate.suite} cases passed"
        if worst.effort != "default":
            shown += f" at effort {worst.effort}"
        if worst.earlier_failed:
            shown += f", and {worst.earlier_failed} failed in runs that did not finish"
        rate = passed / worst.attempted if worst.attempted else None
        needed = wording.percent(gate.threshold)
        if not at_least(worst.best_rate, gate.threshold):
            return Outcome("fail", f"{shown}; {needed} must.", figure=rate)
        if missing := sum(count.planned - count.attempted for count in counts):
            return Outcome("inconclusive", f"{shown}, but {missing} more never ran.", figure=rate)
        return Outcome("pass", f"{shown}; {needed} must.", figure=rate)

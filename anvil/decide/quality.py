"""Scores suites' transcripts with their oracles."""

from collections.abc import Iterator

import attrs

from anvil.decide.evidence import Evidence, Launch, Part, Scored, SuiteRun
from anvil.formats.plan import Plan
from anvil.formats.records import CUT_OFF, Failure, Transcript
from anvil.suites import SUITES
from anvil.suites.base import Case


def score(plan: Plan, suite: str, case: Case, transcript: Transcript) -> Scored:
    """The result alone, so that long transcripts need not stay in memory."""
    kind, turns = SUITES[plan.suites[suite].kind], transcript.turns
    errors = tuple(turn.failure for turn in turns if turn.failure)
    return Scored(
        case=case,
        failure=errors[0] if errors else kind.score(kind.options(plan, suite), case, transcript),
        errors=errors,
        turns=len(turns),
        prompt_tokens=turns[-1].prompt_tokens,
        seconds=sum(turn.elapsed_ns for turn in turns) / 1e9,
    )


def excused(launch: Launch, failure: Failure) -> bool:
    """A request that may have been cut off from outside says nothing about the arm."""
    blame = launch.fault.blame if launch.fault else "arm"
    return blame in ("unknown", "input") or (blame == "infrastructure" and failure.kind in CUT_OFF)


@attrs.frozen(kw_only=True)
class QualityRun:
    arm: str
    part: Part
    run: SuiteRun
    cases: tuple[Scored, ...]


def quality_runs(evidence: Evidence) -> Iterator[QualityRun]:
    for part in evidence.parts:
        for arm, launch in sorted(part.launches.items()):
            for run in launch.suites:
                cases = (c for c in run.cases if not (c.errors and excused(launch, c.errors[0])))
                yield QualityRun(arm=arm, part=part, run=run, cases=tuple(cases))

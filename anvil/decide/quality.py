"""Scores suites' transcripts with their oracles."""

import attrs

from anvil.decide.evidence import Launch, Part, SuiteRun
from anvil.formats.plan import Plan
from anvil.formats.records import TRANSPORT_FAILURES, Failure, Transcript
from anvil.suites import SUITES
from anvil.suites.base import Case


@attrs.frozen
class Scored:
    case: Case
    transcript: Transcript
    failure: Failure | None
    is_error: bool  # a request failed, as opposed to an answer being wrong


@attrs.frozen(kw_only=True)
class QualityRun:
    arm: str
    part: Part
    run: SuiteRun
    cases: tuple[Scored, ...]


def excused(launch: Launch, failure: Failure) -> bool:
    """A request that the host cut off says nothing about the arm."""
    by_host = launch.fault is not None and launch.fault.blame == "infrastructure"
    return by_host and failure.kind in TRANSPORT_FAILURES


def score(plan: Plan, part: Part, launch: Launch, run: SuiteRun) -> QualityRun:
    kind = SUITES[plan.suites[run.suite].kind]
    options = kind.options(plan, run.suite)
    cases = {case.id: case for case in kind.cases(plan, run.suite, part.block)}
    scored = []
    for transcript in run.transcripts:
        case = cases[transcript.case_id]
        error = next((turn.failure for turn in transcript.turns if turn.failure), None)
        if error is None or not excused(launch, error):
            failure = error or kind.score(options, case, transcript)
            scored.append(Scored(case, transcript, failure, error is not None))
    return QualityRun(arm=launch.arm, part=part, run=run, cases=tuple(scored))

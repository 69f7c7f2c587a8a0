"""Reads a bundle's journals and records into the evidence that a decision is made from.

Hashes show that files are as they were pinned. This shows that they tell one whole story, so
that evidence cannot be taken out, or brought in from elsewhere, by hashing everything again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from anvil.decide.evidence import CellRun, Evidence, Launch, Part, SuiteRun
from anvil.decide.gates import GATES
from anvil.decide.metrics import METRICS
from anvil.decide.samples import tally
from anvil.errors import BadInput, Damaged
from anvil.evidence.bundle import JOURNAL, PLAN, Bundle, part_path, stored_files
from anvil.formats import journal, nonces
from anvil.formats.plan import Cell
from anvil.formats.records import Request, Transcript
from anvil.suites import SUITES

EventT = TypeVar("EventT", bound=journal.Event)


def _of(events: Sequence[journal.Event], kind: type[EventT]) -> list[EventT]:
    return [event for event in events if isinstance(event, kind)]


class Reader:
    """Closed parts never change, so a run reads each once however often it asks."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._parts: dict[tuple[int, int], Part] = {}
        plan = bundle.plan
        unknown = {gate.kind for gate in plan.gates.values()} - set(GATES)
        unknown |= {gate.metric for gate in plan.gates.values() if gate.metric} - set(METRICS)
        unknown |= {suite.kind for suite in plan.suites.values()} - set(SUITES)
        if unknown:
            raise BadInput(f"{PLAN} uses {min(unknown)}, which this anvil lacks. Upgrade anvil.")

    def evidence(self) -> Evidence:
        bundle = self._bundle
        created = bundle.created
        if [prior.attempt for prior in created.prior] != list(range(1, created.attempt)):
            raise Damaged(f"{JOURNAL} is attempt {created.attempt}, but omits an earlier one.")
        runs: Counter[int] = Counter()
        for opened in bundle.all(journal.PartOpened):
            runs[opened.block] += 1
            if opened.run != runs[opened.block] or opened.block > bundle.plan.blocks:
                raise Damaged(
                    f"{JOURNAL} omits a run before {part_path(opened.block, opened.run)}."
                )
        opened_paths = {part_path(block, run + 1) for block in runs for run in range(runs[block])}
        for name in stored_files(bundle.path):
            if name.startswith("parts/") and name not in opened_paths:
                raise Damaged(f"{name} is a part that {JOURNAL} does not name.")
        closed = bundle.all(journal.PartClosed)
        if sorted(part_path(part.block, part.run) for part in closed) != sorted(opened_paths):
            raise Damaged(f"{JOURNAL} does not close each of its parts once.")

        restored = None
        for event in bundle.events:
            if isinstance(event, journal.Restored | journal.PartOpened):
                restored = event if isinstance(event, journal.Restored) else None
        for part in closed:
            if (part.block, part.run) not in self._parts:
                self._parts[part.block, part.run] = _PartReader(bundle, part).read()
        return Evidence(
            plan=bundle.plan,
            plan_sha256=bundle.plan_sha256,
            created=created,
            parts=tuple(part for _, part in sorted(self._parts.items())),
            dropped={event.arm: event for event in bundle.all(journal.Dropped)},
            restored=restored,
        )


class _PartReader:
    def __init__(self, bundle: Bundle, closed: journal.PartClosed) -> None:
        self._bundle = bundle
        self._plan = bundle.plan
        self._closed = closed
        self._cells = {cell.id: cell for cell in bundle.plan.cells}
        self._name = part_path(closed.block, closed.run)

    def _require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise Damaged(f"{self._name} {otherwise}.")

    def read(self) -> Part:
        closed, plan = self._closed, self._plan
        events = self._bundle.part_chain(closed.block, closed.run, closed.sha256).events
        starts = _of(events, journal.BlockStarted)
        self._require(starts == events[:1], "does not begin with the start of its block")
        for start in starts:
            ours = (closed.block, closed.run, self._bundle.created.salt)
            self._require((start.block, start.run, start.salt) == ours, "is from another run")
        by_arm: dict[str, list[journal.Event]] = defaultdict(list)
        for event in _of(events, journal.ArmEvent):
            self._require(event.arm in plan.arms, "names an arm that is not in the plan")
            by_arm[event.arm].append(event)
        launches = {arm: self._launch(arm, its_events) for arm, its_events in by_arm.items()}

        faults = [launch.fault for launch in launches.values() if launch.fault]
        faulted = any(f.blame == "infrastructure" or f.arm == plan.incumbent for f in faults)
        finished = bool(_of(events, journal.BlockFinished))
        if finished:
            dropped = {
                d.arm for d in self._bundle.all(journal.Dropped) if d.after_block < closed.block
            }
            due = [arm for arm in plan.order[closed.block - 1] if arm not in dropped]
            self._require(list(launches) == due, "does not hold the planned launches in order")
            ended = [launch.ended for launch in launches.values()]
            whole = not faulted and all(end and end.outcome != "interrupted" for end in ended)
            self._require(whole, "says that its block finished, and a launch did not")
        return Part(
            block=closed.block,
            run=closed.run,
            sha256=closed.sha256,
            host=starts[0].host if starts else None,
            launches=launches,
            sized=tuple(_of(events, journal.Sized)),
            outcome="finished" if finished else "faulted" if faulted else "interrupted",
        )

    def _launch(self, arm: str, events: list[journal.Event]) -> Launch:
        def only(kind: type[EventT]) -> EventT | None:
            found = _of(events, kind)
            self._require(len(found) <= 1, f"repeats an event of {arm}'s launch")
            return found[0] if found else None

        started = only(journal.LaunchStarted)
        self._require(started is events[0], f"omits the start of {arm}'s launch")
        closed, bundle = self._closed, self._bundle
        part = journal.part_name(closed.block, closed.run)
        key = nonces.launch_key(bundle.plan_sha256, bundle.created.salt, part, arm)
        launch = Launch(
            arm=arm,
            marker=started.marker if started else "",
            ready=only(journal.Ready),
            warm_up=only(journal.WarmedUp),
            primed=tuple(_of(events, journal.Primed)),
            cells=tuple(self._cell_runs(key, _of(events, journal.CellEvent))),
            suites=tuple(self._suite_runs(key, _of(events, journal.Transcripts))),
            fault=only(journal.Fault),
            ended=only(journal.LaunchEnded),
        )
        if launch.ended:
            agrees = (launch.ended.outcome == "fault") == (launch.fault is not None)
            self._require(agrees, f"omits the fault that ended {arm}'s launch")
            if launch.ended.outcome == "finished":
                self._require(self._is_whole(launch), f"omits some of the work of {arm}'s launch")
        return launch

    def _is_whole(self, launch: Launch) -> bool:
        plan, block = self._plan, self._closed.block
        cases = sum(
            len(SUITES[suite.kind].cases(plan, name, block)) * len(suite.reasoning_effort)
            for name, suite in plan.suites_in(block)
        )
        return (
            launch.ready is not None
            and launch.warm_up is not None
            and sum(bool(run.finished) for run in launch.cells)
            == sum(c.repeats for c in plan.cells)
            and len(launch.primed) == sum(cell.repeats for cell in plan.cells if cell.warm_prompts)
            and sum(len(run.transcripts) for run in launch.suites) == cases
        )

    def _cell_runs(self, key: str, events: list[journal.CellEvent]) -> Iterator[CellRun]:
        grouped: dict[tuple[str, int], list[journal.Event]] = defaultdict(list)
        for event in events:
            planned = event.cell in self._cells and event.repeat <= self._cells[event.cell].repeats
            self._require(planned, "names a cell that is not in the plan")
            grouped[event.cell, event.repeat].append(event)
        for (name, repeat), its_events in grouped.items():
            cell = self._cells[name]
            sources = tuple(segment.records for segment in _of(its_events, journal.Segment))
            finished = next(iter(_of(its_events, journal.CellFinished)), None)
            counted = tally(self._records(key, cell, repeat, sources))
            whole = counted.attempted == cell.requests
            self._require(whole or not finished, f"omits some requests of {name}")
            if counted.attempted:
                yield CellRun(
                    cell=name, repeat=repeat, tally=counted, sources=sources, finished=finished
                )

    def _records(
        self, key: str, cell: Cell, repeat: int, sources: Sequence[journal.Object]
    ) -> Iterator[Request]:
        seen = bytearray(cell.requests)
        for source in sources:
            for record in self._bundle.store.lines(source, Request):
                if not 0 <= record.index < cell.requests or seen[record.index]:
                    raise Damaged(f"{source.path} repeats a request of {cell.id}, or adds one.")
                seen[record.index] = 1
                prompt = nonces.prompt_number(record.index, cell.warm_prompts)
                if record.nonce != nonces.request_nonce(key, cell.id, repeat, prompt):
                    raise Damaged(f"{source.path} holds records of another plan, launch or cell.")
                yield record

    def _suite_runs(self, key: str, events: list[journal.Transcripts]) -> Iterator[SuiteRun]:
        plan, block = self._plan, self._closed.block
        suites = dict(plan.suites_in(block))
        grouped: dict[tuple[str, str], list[journal.Transcripts]] = defaultdict(list)
        for event in events:
            suite = suites.get(event.suite)
            planned = suite and event.reasoning_effort in suite.reasoning_effort
            self._require(planned, "names a suite that is not in the plan")
            grouped[event.suite, event.reasoning_effort].append(event)
        for (name, effort), its_events in grouped.items():
            store = self._bundle.store
            found = [t for event in its_events for t in store.lines(event.transcripts, Transcript)]
            cases = [case.id for case in SUITES[suites[name].kind].cases(plan, name, block)]
            expected = [(case, nonces.case_nonce(key, name, effort, case)) for case in cases]
            in_order = [(t.case_id, t.nonce) for t in found] == expected[: len(found)]
            self._require(in_order, f"holds cases of {name} from elsewhere, or omits some")
            yield SuiteRun(
                suite=name,
                reasoning_effort=effort,
                events=tuple(its_events),
                transcripts=tuple(found),
            )

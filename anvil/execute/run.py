"""Runs or resumes a bundle: blocks, then restoration, then the decision and the seal."""

from anvil import interrupts
from anvil.decide.judge import lost_causes
from anvil.decide.results import Results
from anvil.decide.summary import decide
from anvil.errors import NotRestored
from anvil.evidence.audit import verified_summary
from anvil.evidence.reader import Reader
from anvil.execute import attempts
from anvil.execute.attempts import Job
from anvil.execute.block import BlockRunner, Started
from anvil.execute.checks import check_site
from anvil.execute.progress import Display, Progress
from anvil.execute.site import Site
from anvil.formats import journal
from anvil.formats.summary import Summary
from anvil.lab import logs, tree

_RETRIES = 1


def run(job: Job, display: Display) -> Summary:
    if job.bundle.seal:
        return verified_summary(job.bundle.path)
    return _Run(job, display).to_the_end()


def again(job: Job, display: Display) -> Job:
    """The job of a new attempt. An unfinished one is first sealed as it stands, and so counts."""
    job = attempts.latest(job)
    if not job.bundle.seal:
        if not job.bundle.all(journal.PartOpened):
            return job
        _Run(job, display).to_the_end(abandon=True)
    return attempts.next_attempt(job)


class _Run:
    def __init__(self, job: Job, display: Display) -> None:
        self._bundle = job.bundle
        self._site = Site(job)
        self._progress = Progress(job.bundle.plan, display)
        self._reader = Reader(job.bundle)
        self._started = Started()

    def to_the_end(self, abandon: bool = False) -> Summary:
        bundle = self._bundle
        with interrupts.deferred(), bundle.writing():
            if bundle.seal:  # another anvil finished it while we were getting ready
                return verified_summary(bundle.path)
            try:
                self._recover()
                if not abandon:
                    self._walk()
            except BaseException as error:
                if survivors := self._restore(only_if_used=True):
                    raise NotRestored(
                        f"These processes would not die. Stop them by hand: {survivors}."
                    ) from error
                raise
            self._restore()
            summary = decide(self._reader.evidence())
            bundle.write_seal(summary.encoded())
            return summary

    def _recover(self) -> None:
        """Close the parts that a crash left open, and keep what can be kept of them."""
        bundle = self._bundle
        for opened in bundle.unclosed_parts():
            events = bundle.part_chain(opened.block, opened.run).events
            launches = [event for event in events if isinstance(event, journal.LaunchStarted)]
            tree.stop([launch.marker for launch in launches])
            for launch in launches:
                if (log := logs.read(launch.marker)) is not None:
                    what = (
                        f"the log of {launch.arm} in {journal.part_name(opened.block, opened.run)}"
                    )
                    content = bundle.store.put(self._site.redact(log).encode())
                    bundle.append(journal.Salvaged(what=what, content=content))
                    logs.discard(launch.marker)
            bundle.close_part(opened.block, opened.run)
        for part in self._reader.evidence().parts:
            self._started.markers.update(launch.marker for launch in part.launches.values())

    def _walk(self) -> None:
        bundle, plan, say = self._bundle, self._bundle.plan, self._progress.display.say
        checked = False
        while True:
            interrupts.check()
            evidence = self._reader.evidence()
            to_do = [
                block for block in range(1, plan.blocks + 1) if block not in evidence.counted()
            ]
            if not to_do:
                return
            block = to_do[0]
            earlier = [part for part in evidence.parts if part.block == block]
            if sum(part.outcome == "faulted" for part in earlier) > _RETRIES:
                say(f"Block {block} failed twice, so the campaign ends here.")
                return
            if tree.with_descendants(self._started.survivors):
                say("An engine would not stop, so nothing more is launched beside it.")
                return
            lost = lost_causes(Results(evidence))
            for arm, gate in lost.items():
                bundle.append(journal.Dropped(arm=arm, after_block=block - 1, gate=gate))
                say(f"{arm} has failed {gate}, and is dropped from the blocks that are left.")
            arms = [arm for arm in plan.order[block - 1] if arm not in {*evidence.dropped, *lost}]
            if plan.candidates and set(plan.candidates).isdisjoint(arms):
                return
            if not checked:
                check_site(plan, self._site, arms)
                checked = True
                if evidence.parts:
                    say(f"Resuming at block {block} of {plan.blocks}.")
            self._progress.expect(to_do, arms)
            runner = BlockRunner(
                bundle, self._site, self._progress, self._started, block, len(earlier) + 1
            )
            runner.launch_all(arms)

    def _restore(self, only_if_used: bool = False) -> list[int]:
        if only_if_used and not self._started.markers:
            return []
        survivors = tree.stop(self._started.markers, self._started.survivors)
        try:
            self._bundle.append(journal.Restored(survivors=survivors))
        except OSError:
            if not only_if_used:  # otherwise the error that brought us here says more
                raise
        return survivors

"""Freezing: from a campaign file to the bundle of its latest attempt, or of a new one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from anvil.errors import BadInput
from anvil.evidence import files, provenance
from anvil.evidence.audit import verified_summary
from anvil.evidence.bundle import JOURNAL, SUMS, Bundle
from anvil.formats.journal import Git, PartOpened, PriorAttempt
from anvil.formats.plan import Plan
from anvil.review.following import read_followed
from anvil.spec.build import Built, build_plan
from anvil.spec.pins import Hasher


@attrs.frozen
class Job:
    """A bundle to run, and what this machine knows about its sources."""

    bundle: Bundle
    source: Path | None
    sources: dict[str, bytes]
    git: Git | None
    hasher: Hasher = attrs.Factory(Hasher)
    notes: list[str] = attrs.Factory(list)
    workers: int | None = None
    lock: Path | None = None


def _stem(plan: Plan, plan_sha256: str) -> str:
    return f"{plan.name}-{plan_sha256[:12]}"


def _latest(evidence: Path, stem: str, plan_sha256: str) -> Bundle | None:
    pattern = re.compile(re.escape(stem) + r"(?:\.(\d+))?")
    names = os.listdir(evidence) if evidence.is_dir() else []
    found = {int(match[1] or 1): name for name in names if (match := pattern.fullmatch(name))}
    if not found:
        return None
    bundle = Bundle(evidence / found[max(found)])
    if bundle.plan_sha256 != plan_sha256:
        raise BadInput(f"{bundle.path} holds another plan. Move it, or use another --evidence.")
    return bundle


def freeze(campaign: Path, evidence: Path) -> Job:
    hasher = Hasher()
    return freeze_built(
        build_plan(campaign, hasher, read_followed), campaign.parent, evidence, hasher
    )


def freeze_built(built: Built, root: Path, evidence: Path, hasher: Hasher) -> Job:
    plan = built.plan
    if plan.intake:
        raise BadInput("A campaign with [intake] is run by anvil submit and anvil round.")
    pins = sorted({*plan.inputs, *(name for arm in plan.arms.values() for name in arm.engine.pins)})
    for name in (*pins, *(plan.restore.protect if plan.restore else ())):
        if evidence.resolve().is_relative_to((root / os.path.expanduser(name)).resolve()):
            what = "pinned" if name in pins else "protected"
            raise BadInput(
                f"The evidence folder {evidence} lies inside the {what} folder {root / name}, "
                "which would then change as the run goes. Name less, or use --evidence."
            )
    canonical = plan.canonical()
    stem = _stem(plan, files.sha256(canonical))
    sources = {source.name: source.document.raw for source in built.sources}
    git = provenance.describe(root, list(sources), pins)
    try:
        bundle = _latest(evidence, stem, files.sha256(canonical))
        bundle = bundle or Bundle.create(evidence / stem, canonical, sources, git, [])
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Evidence cannot be kept in {evidence}: {error.strerror}.") from None
    notes = [*built.notes, *_left_unfinished(evidence, bundle)]
    return Job(_remembering(bundle, root), root, sources, git, hasher, notes)


def _left_unfinished(evidence: Path, bundle: Bundle) -> Iterator[str]:
    """Someone who means to resume should learn that they are about to start afresh."""
    if bundle.all(PartOpened):
        return
    pattern = re.compile(re.escape(bundle.plan.name) + r"-[0-9a-f]{12}(\.\d+)?")
    for other in sorted(evidence.iterdir()):
        begun = pattern.fullmatch(other.name) and (other / "parts").exists()
        if begun and not (other / SUMS).exists():
            yield (
                f"{other} is unfinished, and has another plan: the campaign, a recipe or a pinned "
                "file has changed since. This plan starts from its first block."
            )


def reopen(folder: Path) -> Job:
    bundle = Bundle(folder)
    sources = {source.name: bundle.store.get(source.content) for source in bundle.created.sources}
    return Job(bundle, bundle.source(), sources, bundle.created.git)


def from_source(job: Job, source: Path) -> Job:
    return attrs.evolve(job, bundle=_remembering(job.bundle, source), source=source)


def latest(job: Job) -> Job:
    """The newest attempt of this plan, among the bundle and its neighbours."""
    bundle = job.bundle
    stem = _stem(bundle.plan, bundle.plan_sha256)
    other = _latest(bundle.path.resolve().parent, stem, bundle.plan_sha256)
    newer = other is not None and other.created.attempt > bundle.created.attempt
    return attrs.evolve(job, bundle=other) if other and newer else job


def next_attempt(job: Job) -> Job:
    """A new bundle, which pins the sealed one of `job` and all those before it."""
    last = job.bundle
    summary = verified_summary(last.path)
    verdicts = summary.decision.candidates.values()
    prior = PriorAttempt(
        attempt=last.created.attempt,
        journal_sha256=files.digest(last.path, JOURNAL),
        verdict=summary.decision.verdict or "inconclusive",
        counts="reject" in verdicts or any(part.outcome == "finished" for part in summary.parts),
    )
    name = f"{_stem(last.plan, last.plan_sha256)}.{prior.attempt + 1}"
    bundle = Bundle.create(
        Path(os.path.normpath(last.path / os.pardir / name)),
        files.read(last.path, "plan.json"),
        job.sources,
        job.git,
        [*last.created.prior, prior],
    )
    return attrs.evolve(job, bundle=_remembering(bundle, job.source))


def _remembering(bundle: Bundle, source: Path | None) -> Bundle:
    if source and not bundle.seal and bundle.source() != source.resolve():
        bundle.remember_source(source)
    return bundle

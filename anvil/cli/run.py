from pathlib import Path
from typing import TYPE_CHECKING

import click

from anvil.cli.output import (
    check_option,
    evidence_option,
    json_option,
    lock_option,
    print_json,
    run_status,
    say,
    show_decision,
    source_option,
)
from anvil.typed import command_for

if TYPE_CHECKING:
    from anvil.execute.attempts import Job
    from anvil.formats.summary import Summary


@click.command(short_help="Run or resume a campaign, and decide.")
@click.argument("target", metavar="CAMPAIGN|BUNDLE", type=click.Path(path_type=Path))
@evidence_option
@click.option("--again", is_flag=True, help="Start a new attempt, which lists the earlier ones.")
@click.option("--rehearse", is_flag=True, help="Walk the campaign on the simulator, shortened.")
@click.option("--dry-run", is_flag=True, help="Print each command that would run, and run none.")
@source_option
@lock_option
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Processes that generate load. Default: one for every 512 streams, up to half the cores.",
)
@check_option
@json_option
def run(
    target: Path,
    evidence: Path,
    again: bool,
    rehearse: bool,
    dry_run: bool,
    source: Path | None,
    lock: Path | None,
    workers: int | None,
    check: bool,
    as_json: bool,
) -> int:
    """Freeze if need be, run every block, restore the host, and decide.

    An unfinished bundle is resumed. A finished one prints its decision.

    \b
    Examples:
      anvil run campaigns/simulated.toml
      anvil run campaigns/simulated.toml --again --check
      anvil run campaigns/speculation.toml --rehearse
    """
    import attrs

    from anvil.evidence.bundle import Bundle
    from anvil.evidence.history import promotions
    from anvil.execute.jobs import job_for

    if dry_run:
        return _dry_run(target, source, as_json)
    job = job_for(target, evidence, source, rehearse)
    summary, bundle = carry_out(attrs.evolve(job, workers=workers, lock=job.lock or lock), again)
    show_decision(summary, bundle, as_json, promotions=promotions(Bundle(bundle).acts()))
    return run_status(summary, bundle, check)


def _dry_run(target: Path, source: Path | None, as_json: bool) -> int:
    import shlex

    import attrs

    from anvil.execute import dry_run
    from anvil.execute.jobs import plan_at

    plan, folder = plan_at(target, source)
    steps = list(dry_run.steps(plan, folder))
    if as_json:
        print_json({"blocks": plan.order, "steps": [attrs.asdict(step) for step in steps]})
        return 0
    say(
        f"# {plan.blocks} blocks. Each launch gets a free port, and a marker of its own.",
        style="dim",
    )
    for step in steps:
        say(f"\n# {step.what}", style="dim")
        there = f"cd {shlex.quote(step.folder)} && " if step.folder and step.folder != "." else ""
        env = "".join(f"{name}={shlex.quote(value)} " for name, value in step.env.items())
        say(*[there + env + shlex.join(step.command)] * bool(step.command))
    return 0


def carry_out(job: "Job", again: bool = False) -> tuple["Summary", Path]:
    from anvil.errors import Unfinished
    from anvil.execute import run as executor
    from anvil.formats.journal import PartOpened
    from anvil.report.progress import display

    with display() as shown:
        for note in job.notes:
            shown.say(f"Note: {note}")
        if again:
            job = executor.again(job, shown)
        bundle = job.bundle
        if bundle.seal:
            shown.say(f"{bundle.path} has already run. Add --again for a new attempt.")
        else:
            shown.say(f"Running {bundle.path}")
        try:
            return executor.run(job, shown), bundle.path
        except (KeyboardInterrupt, OSError, Unfinished):
            if bundle.all(PartOpened) and not bundle.seal:
                shown.say(f"What was done is kept. To resume: {command_for('run', bundle.path)}")
            raise

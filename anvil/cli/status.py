from pathlib import Path

import click

from anvil.cli.output import evidence_option, json_option, lock_option, print_json
from anvil.errors import NotRestored
from anvil.typed import command_for


@click.command(short_help="Show what runs on this host, and whether it is owed a restoration.")
@evidence_option
@lock_option
@json_option
def status(evidence: Path, lock: Path | None, as_json: bool) -> int:
    """Show the run that holds this host, any run that has left it unrestored, and the unfinished
    bundles in the evidence folder. Nothing is changed. Exits 4 while a restoration is owed.

    \b
    Example:
      anvil status
    """
    import attrs

    from anvil.execute.status import status as look
    from anvil.lab.lock import lock_path
    from anvil.report.console import make_console, plain

    found = look(lock_path(lock), evidence)
    if as_json:
        print_json(attrs.asdict(found))
        return NotRestored.exit_code if found.debts else 0

    lines = []
    if found.running:
        lines.append((f"Running {found.running}, as process {found.pid}.", "bold"))
    if found.restoring:
        lines.append((f"A guardian is restoring the host after {found.restoring}.", "bold yellow"))
    for bundle in found.debts:
        lines.append((f"THE HOST IS NOT RESTORED after {bundle}.", "bold red"))
        lines.append((f"  To restore it: {command_for('restore', Path(bundle))}", ""))
    lines = lines or [("The host is free, and is owed nothing.", "bold green")]
    for each in found.unfinished:
        lines.append((f"{each.bundle}: {each.blocks_done} of {each.blocks} blocks done.", ""))
        if str(Path(each.bundle).resolve()) != found.running:
            lines.append((f"  To resume it: {command_for('run', Path(each.bundle))}", ""))
    for line, style in lines:
        make_console().print(plain(line, style), soft_wrap=True)
    return NotRestored.exit_code if found.debts else 0

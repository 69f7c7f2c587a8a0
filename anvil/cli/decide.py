from pathlib import Path

import click

from anvil.cli.output import check_option, json_option, show_decision
from anvil.errors import Unfinished
from anvil.typed import command_for


@click.command(short_help="Print a bundle's decision, gate by gate.")
@click.argument("bundle", type=click.Path(path_type=Path))
@check_option
@json_option
def decide(bundle: Path, check: bool, as_json: bool) -> int:
    """Print the decision of BUNDLE, recomputed from its raw records. Nothing is run or written.

    \b
    Example:
      anvil decide evidence/example
    """
    from anvil.evidence.audit import verified_summary
    from anvil.evidence.bundle import SUMS, Bundle, bundle_folder

    folder = bundle_folder(bundle)
    if not (folder / SUMS).exists() and Bundle(folder).seal is None:
        raise Unfinished(
            f"{folder} has no decision yet. To finish it: {command_for('run', folder)}"
        )
    summary = verified_summary(folder)
    show_decision(summary, folder, as_json)
    return int(check and summary.decision.verdict != "promote")

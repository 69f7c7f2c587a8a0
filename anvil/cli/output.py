"""Options and output that several commands share."""

import json
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from anvil.formats.summary import Summary

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else, on stdout."
)
check_option = click.option("--check", is_flag=True, help="Exit 1 unless a candidate is promoted.")
evidence_option = click.option(
    "--evidence",
    type=click.Path(file_okay=False, path_type=Path),
    default="evidence",
    show_default=True,
    metavar="DIR",
    help="The folder that holds bundles.",
)


def print_json(value: Mapping[str, object]) -> None:
    print(json.dumps(value, indent=2), flush=True)


def command_for(verb: str, path: Path) -> str:
    """A command that works if it is pasted, even where anvil is not on PATH."""
    program, ours = "anvil", Path(sys.executable).with_name("anvil")
    found = shutil.which(program)
    if ours.exists() and not (found and ours.samefile(found)):
        below = Path.cwd() in ours.parent.parents
        program = str(ours.relative_to(Path.cwd()) if below else ours)
    return shlex.join([program, verb, str(path)])


def show_decision(
    summary: "Summary", bundle: Path, as_json: bool, more: Mapping[str, object] | None = None
) -> None:
    if as_json:
        wanted = {"plan_sha256", "attempt", "simulated", "decision", "gates", "findings"}
        print_json(
            {
                "bundle": str(bundle),
                "verdict": summary.decision.verdict,
                "winner": summary.decision.winner,
                **summary.model_dump(include={*wanted, "limitations", "failures"}),
                **(more or {}),
            }
        )
        return
    from anvil.report.console import make_console, plain
    from anvil.report.terminal import print_decision

    console = make_console()
    print_decision(console, summary)
    console.print()
    console.print(plain(f"Bundle: {bundle}"), soft_wrap=True)


def run_status(summary: "Summary", check: bool) -> int:
    from anvil.decide.gates import RESTORATION
    from anvil.errors import NotRestored

    if any(gate.gate == RESTORATION and gate.status == "fail" for gate in summary.gates):
        return NotRestored.exit_code
    return int(check and summary.decision.verdict != "promote")

from pathlib import Path

import click

from anvil.cli.output import json_option, print_json
from anvil.errors import Damaged


@click.command(short_help="Audit a bundle, and recompute its decision.")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--pins-only", is_flag=True, help="Check hashes and chains, but recompute nothing.")
@json_option
def verify(path: Path, pins_only: bool, as_json: bool) -> int:
    """Check every hash and chain of the bundle at PATH, then recompute every figure and verdict
    from its raw records. Exits 1 on any fault.

    \b
    Example:
      anvil verify evidence/example
    """
    from anvil.evidence.audit import audit
    from anvil.evidence.bundle import bundle_folder
    from anvil.report.audit import print_audit
    from anvil.report.console import make_console

    result = audit(bundle_folder(path), recompute=not pins_only)
    if as_json:
        print_json(
            {
                "ok": result.ok,
                "bundle": str(result.folder),
                "plan_sha256": result.plan_sha256,
                "sums_sha256": result.sums_sha256,
                "recomputed": result.summary is not None,
                "verdict": result.summary.decision.verdict if result.summary else None,
                "problems": result.problems,
                "warnings": result.warnings,
                "matched": result.matched,
                "mismatched": result.mismatched,
                "missing": result.missing,
            }
        )
    else:
        print_audit(make_console(), result)
    return 0 if result.ok else Damaged.exit_code

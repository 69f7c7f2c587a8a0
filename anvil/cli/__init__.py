"""The `anvil` command. Each subcommand is a file here, and imports what it needs as it runs."""

import gc
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import click

from anvil import __version__
from anvil.cli import (
    bench,
    completion,
    decide,
    demo,
    diff,
    freeze,
    import_,
    init,
    list_,
    merge,
    override,
    power,
    promote,
    publish,
    remote,
    report,
    restore,
    rollback,
    round_,
    run,
    show,
    sign,
    sim,
    status,
    submit,
    verify,
)
from anvil.cli.output import print_json
from anvil.errors import AnvilError, Unfinished

INTERRUPTED = 130


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    commands=[
        demo.demo,
        bench.bench,
        init.init,
        freeze.freeze,
        run.run,
        merge.merge,
        decide.decide,
        verify.verify,
        report.report,
        promote.promote,
        rollback.rollback,
        list_.list_,
        show.show,
        diff.diff,
        power.power,
        sign.sign,
        publish.publish,
        import_.import_,
        status.status,
        restore.restore,
        submit.submit,
        round_.round_,
        override.override,
        sim.sim,
        completion.completion,
        remote.remote,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, whatever the verdict; 1 a check said no; 2 bad input; "
    "3 could not finish; 4 the host is not restored; 130 interrupted.",
)
@click.version_option(__version__, prog_name="anvil", message="%(prog)s %(version)s")
def anvil() -> None:
    """Should this serving configuration replace the one in production?

    anvil freezes a campaign, runs its arms on real engines, and reaches a decision that anyone
    can recompute from the evidence.

    \b
    Examples:
      anvil demo
      anvil bench http://127.0.0.1:8000 http://127.0.0.1:8001
      anvil init --template speculation
    """


def _fail(message: str, code: int, shown: bool = False) -> NoReturn:
    from anvil.report.console import printable

    with suppress(OSError):
        if not shown:
            label = "" if code == INTERRUPTED else "Error: "
            print(label + printable(message), file=sys.stderr, flush=True)
        if "--json" in sys.argv[1:]:
            print_json({"error": message, "exit_code": code})
    sys.exit(code)


def _start_quickly() -> None:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    # httpx would load its own command line too, and carries on where it cannot.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def main() -> NoReturn:
    _start_quickly()
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        sys.exit(anvil.main(prog_name="anvil", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        _fail(error.format_message(), error.exit_code, shown=True)
    except (click.Abort, KeyboardInterrupt):
        _fail("Interrupted.", INTERRUPTED)
    except AnvilError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}.", Unfinished.exit_code)
    except Exception as error:
        # Python's own status for this is 1, which here means that a check said no.
        traceback.print_exc()
        _fail(f"This is a bug in anvil: {error!r}", Unfinished.exit_code)

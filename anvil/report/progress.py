"""Progress on standard error: one live line on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from anvil.report.console import make_console, plain, printable


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(1, round(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


class Lines:
    def __init__(self) -> None:
        self._block = ""

    def now(self, doing: str, done: int, total: int, left_s: float | None) -> None:
        block = doing.partition("  ")[0]
        if block != self._block:
            self._block = block
            left = f", about {duration(left_s)} left" if left_s else ""
            self.say(f"{block}: {done} of {total} steps done{left}")

    def within(self, done: int, total: int | None) -> None:
        pass

    def say(self, line: str) -> None:
        # A dropped terminal or a closed pipe must not end a night's run.
        with suppress(OSError):
            print(printable(line), file=sys.stderr, flush=True)


class Silence(Lines):
    def say(self, line: str) -> None:
        pass


class Bar:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._doing, self._done, self._total = "", 0, 1
        self._within: tuple[int, int | None] = (0, None)
        self._ends_at: float | None = None

    def now(self, doing: str, done: int, total: int, left_s: float | None) -> None:
        self._doing, self._done, self._total, self._within = doing, done, total, (0, None)
        self._ends_at = None if left_s is None else time.monotonic() + left_s

    def within(self, done: int, total: int | None) -> None:
        self._within = (done, total)

    def say(self, line: str) -> None:
        with suppress(OSError):
            self._console.print(plain(line, "dim"))

    def __rich__(self) -> RenderableType:
        if not self._doing:
            return ""
        done, total = self._within
        left = f"about {duration(self._ends_at - time.monotonic())} left" if self._ends_at else ""
        line = Table.grid(padding=(0, 2), expand=True)
        line.add_column(width=16)
        line.add_column(no_wrap=True, ratio=1)
        line.add_column(no_wrap=True, style="cyan")
        line.add_row(
            ProgressBar(total=self._total, completed=self._done, width=16),
            plain(self._doing + (f"  {done}/{total}" if total else f"  {done}" if done else "")),
            left,
        )
        return line


@contextmanager
def display() -> Iterator[Lines | Bar]:
    console = make_console(stderr=True)
    if not console.is_interactive:
        yield Lines()
        return
    bar = Bar(console)
    # Drawing holds the GIL that the timed loop needs, so it is done seldom.
    live = Live(bar, console=console, refresh_per_second=2, transient=True, redirect_stdout=False)
    live.start()
    try:
        yield bar
    finally:
        with suppress(OSError):
            live.stop()

"""One run of one tool, judged against the server's truth. A run that went wrong has no figures."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed import process_tree
from benchmarks.speed.timed_server import ServerReport, TimedServer
from benchmarks.speed.tools import ANVIL, Job, Reading, Tool

_START_UP_ALLOWANCE_S = 120
_SLOWEST = 20  # times as long as a perfect client would take
_LOG_TAIL = 1500


@dataclass(frozen=True)
class Trial:
    cost: process_tree.Cost
    reading: Reading
    server: ServerReport


@dataclass(frozen=True)
class Failure:
    reason: str
    log_tail: str = ""


def attempt(tool: Tool, job: Job, server: TimedServer) -> Trial | Failure:
    reply_s = (server.first_token_ms + job.output_tokens * server.token_gap_ms) / 1000
    timeout_s = _START_UP_ALLOWANCE_S + _SLOWEST * reply_s * job.requests / job.streams
    with tempfile.TemporaryDirectory(prefix="anvil-speed-") as name:
        folder = Path(name)
        log = folder / "output.log"
        try:
            command = tool.command(job, server.url, folder)
            server.take_report()
            cost = process_tree.run(command, log, _environment(), timeout_s, server.pid)
            report = server.take_report()
        except (OSError, subprocess.SubprocessError) as error:
            return Failure(f"could not be run: {error}")
        tail = log.read_text(errors="replace")[-_LOG_TAIL:]
        if cost.exit_code is None:
            return Failure(f"timed out after {timeout_s:.0f} s", tail)
        if cost.exit_code:
            return Failure(f"exited with {cost.exit_code}", tail)
        try:
            reading = tool.read(folder)
        except (OSError, ValueError, LookupError) as error:
            return Failure(f"left no readable result: {error!r}", tail)
    if reading.passed != job.requests:
        return Failure(f"passed {reading.passed} of {job.requests} requests", tail)
    # Some tools count a stream that was cut short as a success.
    if report.tokens < (due := job.requests * job.output_tokens):
        return Failure(f"took {report.tokens} of {due} tokens", tail)
    if None in (reading.first_output_p50_ms, reading.first_output_p99_ms, reading.tpot_p50_ms):
        return Failure("left a timing unknown", tail)
    return Trial(cost, reading, report)


def time_help() -> float | Failure:
    with tempfile.TemporaryDirectory(prefix="anvil-speed-") as folder:
        started = time.monotonic()
        try:
            subprocess.run(
                [*ANVIL, "--help"],
                cwd=folder,
                env=_environment(),
                capture_output=True,
                check=True,
                timeout=_START_UP_ALLOWANCE_S,
            )
        except subprocess.SubprocessError as error:
            return Failure(str(error))
        return time.monotonic() - started


def _environment() -> dict[str, str]:
    # An installed tool has its bytecode cached, and loopback traffic must not meet a proxy.
    environment = dict(os.environ, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1", NO_COLOR="1")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment

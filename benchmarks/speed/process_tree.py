"""Runs a command to its end, and says what it and all its descendants cost. Linux only."""

import ctypes
import os
import resource
import select
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_SAMPLE_S = 0.25
_GRACE_S = 3


@dataclass(frozen=True)
class Cost:
    exit_code: int | None  # None where it timed out
    started_at: float
    wall_s: float
    cpu_s: float
    peak_mb: float


def run(
    command: Sequence[str], log: Path, env: Mapping[str, str], timeout_s: float, server_pid: int
) -> Cost:
    """Runs in the log's folder. Every descendant of ours but the server counts as the command's."""
    # A worker that outlives its parent then becomes our child, and its CPU is not lost.
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "Cannot adopt orphaned workers.")
    cpu_before = _reaped_cpu_s()
    over = threading.Event()
    with log.open("wb") as output, ThreadPoolExecutor(1) as pool:
        started_at, started = time.time(), time.monotonic()
        process = subprocess.Popen(
            command, cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        sampled = pool.submit(_sample_peak_bytes, server_pid, over)
        ended = False
        try:
            ended = _ends_within(process.pid, timeout_s)
        finally:
            wall_s = time.monotonic() - started
            over.set()
            if not ended:
                process.kill()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            _reap_the_rest(server_pid)
    return Cost(
        exit_code=process.returncode if ended else None,
        started_at=started_at,
        wall_s=wall_s,
        cpu_s=_reaped_cpu_s() - cpu_before,
        # The kernel's mark for the largest process catches a peak between two samples.
        peak_mb=max(sampled.result(), usage.ru_maxrss * 1024) / 1e6,
    )


def _tree(server_pid: int) -> list[psutil.Process]:
    return [each for each in psutil.Process().children(recursive=True) if each.pid != server_pid]


def _reaped_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _ends_within(pid: int, seconds: float) -> bool:
    handle = os.pidfd_open(pid)
    try:
        return bool(select.select([handle], [], [], seconds)[0])
    finally:
        os.close(handle)


def _sample_peak_bytes(server_pid: int, over: threading.Event) -> int:
    # This thread gives way to all others, so that looking does not delay what is being timed.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    peak = 0
    while not over.wait(_SAMPLE_S):
        resident = 0
        for process in _tree(server_pid):
            with suppress(psutil.NoSuchProcess):
                resident += process.memory_info().rss
        peak = max(peak, resident)
    return peak


def _reap_the_rest(server_pid: int) -> None:
    while rest := _tree(server_pid):
        for process in psutil.wait_procs(rest, timeout=_GRACE_S)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

"""Ctrl-C, SIGTERM and a dropped terminal, taken only where stopping is safe.

While `deferred()` is active a signal sets a flag and raises nothing, so it can never tear a
journal write or a clean-up. Work notices it at `check()`, or at once inside `waiting()`.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_requested = False
_waiting = False


def requested() -> bool:
    return _requested


def check() -> None:
    if _requested:
        raise KeyboardInterrupt


def _on_signal(_number: int, _frame: FrameType | None) -> None:
    global _requested, _waiting
    _requested = True
    if _waiting:
        _waiting = False
        raise KeyboardInterrupt


@contextmanager
def deferred() -> Iterator[None]:
    global _requested
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup asks us to carry on
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, _on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _requested = False


@contextmanager
def waiting() -> Iterator[None]:
    """Mark a blocking call that changes nothing, and so may be abandoned at any instant."""
    global _waiting
    if threading.current_thread() is not threading.main_thread():
        yield  # signals reach the main thread alone
        return
    before, _waiting = _waiting, True
    try:
        check()
        yield
    finally:
        _waiting = before

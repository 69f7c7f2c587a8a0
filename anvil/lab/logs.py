"""An engine's raw log. It may hold secrets, so it stays outside the bundle until it is redacted.

Its place follows from the launch's marker, so that a later run can find it after a crash.
"""

import os
import tempfile
from pathlib import Path

MAX_LOG_BYTES = 64 * 1024 * 1024


def _path(marker: str) -> Path:
    return Path(tempfile.gettempdir(), f"anvil-{marker}.log")


def create(marker: str) -> Path:
    os.close(os.open(_path(marker), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    return _path(marker)


def read(marker: str, limit: int = MAX_LOG_BYTES) -> str | None:
    """All of it, or past the limit its first quarter and its end, in whole lines."""
    try:
        with _path(marker).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= limit:
                return file.read(size).decode(errors="replace")
            head = file.read(limit // 4).rpartition(b"\n")[0]
            file.seek(size - limit * 3 // 4)
            tail = file.read(limit * 3 // 4).partition(b"\n")[2]
    except FileNotFoundError:
        return None
    gap = b"\n[anvil left out %d bytes]\n" % (size - len(head) - len(tail))
    return (head + gap + tail).decode(errors="replace")


def discard(marker: str) -> None:
    _path(marker).unlink(missing_ok=True)

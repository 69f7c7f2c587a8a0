"""How fast `anvil verify` hashes, beside `sha256sum -c`, and what recomputing a bundle costs.

Run it from the repository's root, on Linux, with 2 GB free in the temporary folder:
.venv/bin/python -m benchmarks.verifying
"""

import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.speed.large_bundle import LAUNCHES, write_bundle

VERIFY = [sys.executable, "-m", "anvil", "verify"]
KIB = 1024
# Files, the size of each, and their kind. anvil also searches JSON files for pins.
SHAPES = (
    (64, 16 * KIB * KIB, "bin"),
    (1, KIB**3, "bin"),
    (2000, 256 * KIB, "json"),
    (20_000, 4 * KIB, "bin"),
)
TARGET_REQUESTS, MOST_SECONDS, MOST_MB = 100_000, 10, 500
LARGER = 10


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def cost(command: list[str], folder: Path | None = None) -> Cost:
    began = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise click.ClickException(f"{' '.join(command)} exited {process.returncode}.")
    seconds = time.perf_counter() - began
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * KIB / 1e6)


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def result(met: bool) -> str:
    return "met" if met else "MISSED"


def write_files(folder: Path, count: int, size: int, kind: str) -> None:
    row = b'{"ttft_ms": 871.6218, "e2e_ms": 2146.8527, "tokens": 267},\n'
    piece = os.urandom(min(size, KIB * KIB))
    pieces = [piece] * (size // len(piece))
    if kind == "json":
        pieces = [b"[", row * (size // len(row)), b"{}]"]
    digest = hashlib.sha256()
    for each in pieces:
        digest.update(each)
    names = [f"{number}.{kind}" for number in range(count)]
    for name in names:
        with (folder / name).open("wb") as file:
            file.writelines(pieces)
    (folder / "SHA256SUMS").write_text("".join(f"{digest.hexdigest()}  {n}\n" for n in names))


def hashing(rounds: int) -> None:
    for count, size, kind in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            write_files(Path(name), count, size, kind)
            turns = [
                (cost([*VERIFY, name]), cost(["sha256sum", "-c", "SHA256SUMS"], Path(name)))
                for _ in range(rounds)
            ]
        ours, theirs = (median(list(costs)).seconds for costs in zip(*turns, strict=True))
        click.echo(
            f"{count:,} x {size // KIB:,} KiB .{kind}: anvil {ours:.2f} s, sha256sum -c "
            f"{theirs:.2f} s, ratio {ours / theirs:.2f}: {result(ours <= theirs)}"
        )


def recomputing(requests: int, rounds: int) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        bundle = Path(name) / "bundle"
        # In another process, as a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write_bundle, bundle, requests).result()
        stored = sum(path.stat().st_size for path in bundle.glob("objects/*"))
        took = median([cost([*VERIFY, str(bundle)]) for _ in range(rounds)])
    click.echo(
        f"{requests:,} requests, {stored / 1e6:,.0f} MB stored: {took.seconds:.1f} s, "
        f"{took.cpu_seconds:.1f} s of CPU, {took.peak_mb:.0f} MB"
    )
    return took


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(["hashing", "recomputing"]))
@click.option("--requests", type=click.IntRange(LAUNCHES), default=TARGET_REQUESTS)
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--larger/--no-larger", default=True, help="Also ten times the requests, once.")
def main(only: str | None, requests: int, rounds: int, larger: bool) -> None:
    if only != "recomputing":
        hashing(rounds)
    if only != "hashing":
        took = recomputing(requests, rounds)
        if requests == TARGET_REQUESTS:
            met = took.seconds < MOST_SECONDS and took.peak_mb < MOST_MB
            click.echo(f"Under {MOST_SECONDS} s and {MOST_MB} MB: {result(met)}")
        if larger:
            ratio = recomputing(requests * LARGER, 1).seconds / took.seconds
            click.echo(f"{ratio:.1f} times as long, of at most {LARGER}: {result(ratio <= LARGER)}")


if __name__ == "__main__":
    main()

"""The size of a 200-cell HTML report, how soon Chromium shows it, and what writing one costs.

Run it from the repository's root, with `chromium` installed:
.venv/bin/python -m benchmarks.reports
"""

import resource
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import click
from playwright.sync_api import sync_playwright

from tests.support.lab import FASTER, ROOT, Lab, anvil

TIMES = 5
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def run_campaign(folder: Path) -> Path:
    sweep = {"context": [128, 192, 256, 384, 512], "concurrency": [1, 2, 3, 4, 6]}
    sweep |= {"cache": ["cold", "warm"], "output_tokens": 4, "requests": 6}
    lab = Lab(folder)
    lab.campaign(
        {
            "incumbent": {"first-token-ms": 2, "token-ms": 2},
            "candidate": {"first-token-ms": 2, "token-ms": 1, "tokens-per-chunk": 2},
        },
        blocks=4,
        workloads=dict.fromkeys(("chat", "agents", "code", "search"), sweep),
        gates={"faster": FASTER, "no-slower": {"metric": "e2e_p50_ms", "max_loss": "10%"}},
    )
    return lab.run(env={"ANVIL_LOCK": str(folder / "lock")}).path


def cpu_seconds(bundle: Path, target: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    if (result := anvil("report", bundle, "-o", target)).returncode:
        raise click.ClickException(result.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def open_seconds(page_file: Path) -> float:
    """From asking a new browser for the file to the frame after its first paint."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        start = time.perf_counter()
        page.goto(page_file.as_uri())
        page.evaluate(PAINTED)
        return time.perf_counter() - start


@click.command()
@click.option("--bundle", type=Path, help="Measure this one, and run no campaign.")
def main(bundle: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        target = Path(name) / "report.html"
        large = bundle or run_campaign(Path(name))
        for label, path in (("example", ROOT / "evidence/example"), ("large", large)):
            cpu = statistics.median(cpu_seconds(path, target) for _ in range(3))
            opens = [open_seconds(target) for _ in range(TIMES)]
            print(
                f"{label}: {target.stat().st_size / 1e6:.2f} MB, written in {cpu:.1f} s of CPU, "
                f"opens in {statistics.median(opens):.2f} s (at worst {max(opens):.2f} s)"
            )


if __name__ == "__main__":
    main()

"""How much sooner does a campaign end on two Slurm nodes than on one? It needs root.

python -m benchmarks.cluster
"""

import os
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.cluster import Slurm
from tests.support.lab import ANVIL, Lab

TARGET = 0.6


def seconds(lab: Lab, slurm: Slurm, nodes: int) -> float:
    site = lab.write("site.toml", {"at_once": nodes})
    command = [*ANVIL, "run", lab.path, "--on=slurm", f"--site={site}", f"--evidence=on-{nodes}"]
    env, began = os.environ | {"ANVIL_LOCK": str(lab.folder / "lock")}, time.monotonic()
    subprocess.run(
        [*slurm.enter, *command], cwd=lab.folder, env=env, check=True, capture_output=True
    )
    return time.monotonic() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, closing(Slurm(Path(folder))) as slurm:
        lab = Lab(Path(folder, "lab"))
        workloads = {"chat": {"duration": "8s", "output_tokens": 32}}
        lab.campaign(
            {"incumbent": {"token-ms": 20}, "new": {"token-ms": 10}}, blocks=6, workloads=workloads
        )
        one, two = (seconds(lab, slurm, nodes) for nodes in (1, 2))
    met = "met" if two / one <= TARGET else "MISSED"
    print(f"Simulated engines: one node {one:.1f} s, two {two:.1f} s.")
    print(f"Ratio {two / one:.2f}, against at most {TARGET}: {met}")


if __name__ == "__main__":
    main()

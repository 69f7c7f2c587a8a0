"""What a plan needs from this machine: its sources, inputs and secrets."""

import os
import sys
from pathlib import Path

import anvil
from anvil import datasets
from anvil.credentials import Redactor, is_secret_variable
from anvil.execute.attempts import Job
from anvil.formats.plan import Arm, Dataset, Trace
from anvil.lab.process import LOOPBACK
from anvil.load.endpoint import Endpoint
from anvil.spec.pins import Unpinnable


class Site:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._plan = plan = job.bundle.plan
        self._source = Path(os.path.realpath(job.source or "."))
        self.has_source = job.source is not None and self._source.is_dir()
        self.workers = job.workers
        self._datasets: dict[Dataset, list[list[datasets.Message]]] = {}
        self._traces: dict[tuple[str, str | None], list[datasets.TraceEntry]] = {}
        engines = [arm.engine for arm in plan.arms.values()]
        named = {n for e in engines for n in (e.api_key_env, *e.pass_env, *e.header_env.values())}
        self.redact = Redactor(
            (
                value.strip()
                for name, value in os.environ.items()
                # A short value under a name that merely sounds secret is more likely a setting.
                if name in named or (is_secret_variable(name) and len(value) >= 12)
            ),
            {
                os.path.expanduser("~"): "~",
                sys.prefix: "<python>",
                os.path.dirname(anvil.__file__): "<anvil>",
                **{
                    str(self.folder(arm)): f"<source>/{arm.engine.folder}"
                    for arm in plan.arms.values()
                },
                str(self._source): "<source>",
            },
        )

    def folder(self, arm: Arm) -> Path:
        return Path(os.path.realpath(self._source / (arm.engine.folder or ".")))

    def endpoint(self, arm: Arm, port: int = 0) -> Endpoint:
        engine = arm.engine
        headers = {name: os.environ[value].strip() for name, value in engine.header_env.items()}
        if engine.api_key_env:
            headers["Authorization"] = f"Bearer {os.environ[engine.api_key_env].strip()}"
        return Endpoint(
            url=engine.url or f"{'https' if engine.ca_file else 'http'}://{LOOPBACK}:{port}",
            model=arm.model.served_name,
            idle_timeout_s=self._plan.idle_timeout_s,
            base_path=engine.base_path,
            ca_file=str(self._source / engine.ca_file) if engine.ca_file else None,
            headers=engine.headers | headers,
        )

    def dataset(self, dataset: Dataset) -> tuple[list[list[datasets.Message]], Path]:
        """Its samples, and the folder where its images are."""
        path = self._source / dataset.path
        if dataset not in self._datasets:
            self._datasets[dataset] = datasets.read_dataset(path, dataset.column).samples
        return self._datasets[dataset], path.parent

    def trace(self, trace: Trace) -> list[datasets.TraceEntry]:
        if (key := (trace.path, trace.unit)) not in self._traces:
            self._traces[key] = datasets.read_trace(self._source / trace.path, trace.unit).entries
        return self._traces[key]

    def changed_pin(self, arm: Arm) -> str | None:
        for name, frozen in (arm.engine.pins | self._plan.inputs).items():
            try:
                found = self._job.hasher.digest(self._source / name)
            except Unpinnable as error:
                return f"The pinned {name} has changed since the plan was frozen: {error}"
            if found != frozen:
                return (
                    f"The pinned {name} has changed since the plan was frozen: its sha256 begins "
                    f"{found[:12]}, not {frozen[:12]}. Put it back, or freeze the campaign again."
                )
        return None

"""What a plan needs from this machine: its sources, programs, secrets and standing servers."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import anvil
from anvil.credentials import Redactor, is_secret_variable
from anvil.engines import DIALECTS
from anvil.engines.api import Api
from anvil.errors import BadInput, Unfinished
from anvil.execute.attempts import Job
from anvil.formats.plan import Arm
from anvil.lab.command import why_it_cannot_run
from anvil.load.client import lift_file_limit
from anvil.spec.pins import Unpinnable


class Site:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._plan = plan = job.bundle.plan
        self._source = Path(os.path.realpath(job.source or "."))
        engines = [arm.engine for arm in plan.arms.values()]
        named = {name for engine in engines for name in (engine.api_key_env, *engine.pass_env)}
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

    def api_key(self, arm: Arm) -> str | None:
        return os.environ[arm.engine.api_key_env].strip() if arm.engine.api_key_env else None

    def changed_pin(self, arm: Arm) -> str | None:
        for name, frozen in arm.engine.pins.items():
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

    def check(self, names: Iterable[str]) -> None:
        """Refuse now what is sure to go wrong later. Starts nothing."""
        arms = {name: self._plan.arms[name] for name in names}
        for name, arm in arms.items():
            engine = arm.engine
            if engine.kind not in DIALECTS:
                raise BadInput(f"Arm {name} is of the kind {engine.kind}. Upgrade anvil to run it.")
            if (engine.command or engine.pins) and not (self._job.source and self._source.is_dir()):
                raise BadInput(
                    "The campaign's folder is not where this bundle was frozen. Name it with "
                    "--source DIR."
                )
            if engine.command and (why := why_it_cannot_run(arm, self.folder(arm))):
                raise BadInput(f"Arm {name} cannot start: {why}.")
            if variable := engine.api_key_env:
                key = os.environ.get(variable, "").strip()
                if not (key and key.isascii() and key.isprintable()):
                    why = "holds characters that no API key has" if key else "is not set"
                    raise BadInput(f"Arm {name} takes its API key from {variable}, which {why}.")
        streams = max((cell.concurrency for cell in self._plan.cells), default=1)
        if not lift_file_limit(streams):
            raise BadInput(
                f"A concurrency of {streams} needs more open files than this user may have. "
                "Raise the hard limit (ulimit -Hn)."
            )
        for name, arm in arms.items():
            if changed := self.changed_pin(arm):
                raise BadInput(changed)
            if arm.engine.url:
                self._check_answers(name, arm, arm.engine.url)

    def _check_answers(self, name: str, arm: Arm, url: str) -> None:
        with closing(Api(url, self.api_key(arm))) as api:
            for pause_s in (0.5, 1.5, 0):
                if (status := DIALECTS[arm.engine.kind].readiness(api)) is not None:
                    break
                time.sleep(pause_s)
            if status is None:
                raise Unfinished(
                    f"Nothing answers for arm {name} at {url} ({api.last_error}). Start the "
                    "server, then run the same command again."
                )
        if status in (401, 403):
            advice = "Check the key in " + (
                arm.engine.api_key_env or "a variable named by api_key_env"
            )
            raise BadInput(f"{url} refuses arm {name} with HTTP {status}. {advice}.")

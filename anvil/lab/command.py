"""A recipe's command line and environment on this host."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from anvil.credentials import is_secret_variable
from anvil.formats.plan import Arm
from anvil.lab.process import LOOPBACK


def _fill(text: str, arm: Arm, port: int) -> str:
    values = {"host": LOOPBACK, "port": str(port), "model": arm.model.id}
    return re.sub(r"\{(host|port|model)\}", lambda match: values[match[1]], text)


def command_line(arm: Arm, port: int) -> list[str]:
    program, *arguments = (_fill(word, arm, port) for word in arm.engine.arguments())
    # This very installation, whether or not it is on PATH.
    start = [sys.executable, "-P", "-m", "anvil"] if program == "anvil" else [program]
    return [*start, *arguments]


def environment(arm: Arm, port: int) -> dict[str, str]:
    """anvil's own, less the secrets that the recipe does not pass."""
    passed = {*arm.engine.pass_env, arm.engine.api_key_env}
    inherited = {k: v for k, v in os.environ.items() if k in passed or not is_secret_variable(k)}
    return inherited | {name: _fill(value, arm, port) for name, value in arm.engine.env.items()}


def why_it_cannot_run(arm: Arm, folder: Path) -> str | None:
    if not folder.is_dir():
        return f"its command runs in {folder}, which does not exist"
    program = command_line(arm, 0)[0]
    if "/" not in program:
        entries = os.get_exec_path(environment(arm, 0))
        if shutil.which(program, path=os.pathsep.join(str(folder / entry) for entry in entries)):
            return None
        hint = f'; for the file beside the recipe, write "./{program}"'
        return f"the program {program} is not on PATH" + hint * (folder / program).is_file()
    path = folder / program
    if not path.is_file():
        return f"the program {os.path.normpath(path)} does not exist"
    if not os.access(path, os.X_OK):
        return f"{path} is not executable; use chmod +x"
    with suppress(OSError), path.open("rb") as file:
        first = file.readline(256)
        if first.startswith(b"#!") and first.endswith(b"\r\n"):
            return f"{path} has Windows line ends, which its #! line cannot have"
        if not first.startswith(b"#!") and first.strip().decode("latin-1").isprintable():
            return f"{path} is a script with no #! line"
    return None

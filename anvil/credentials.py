"""Recognises secrets by name and by look, and removes them and local paths from text."""

import re
from collections.abc import Iterable, Mapping

_NAME = re.compile(
    r"(^|_)(api_?keys?|access_key|secret(_key)?|private_key|password|passwd|authorization"
    r"|(hf|hub|api|auth|access|bearer|session)_token)$"
)
# As a flag, `eos-token` is no secret. In the environment, a name that ends so nearly always is.
_VARIABLE = re.compile(r"(^|_)(token|key|credentials)$")
_LOOK = re.compile(
    r"(?<![\w-])(hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|nvapi-[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{30,}"
    r"|github_pat_\w{30,}|AKIA[A-Z0-9]{16})"
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|(?<=://)[^\s/:@\"']{1,200}:[^\s/@\"']{1,200}(?=@)"
)
_SHORTEST = 4  # replacing anything shorter would shred ordinary text


def is_secret_name(name: str) -> bool:
    return _NAME.search(name.lstrip("-").replace("-", "_").lower()) is not None


def is_secret_variable(name: str) -> bool:
    return is_secret_name(name) or _VARIABLE.search(name.lower()) is not None


def find_secret(text: str) -> int | None:
    """Where the first thing that looks like a secret starts."""
    match = _LOOK.search(text)
    return match.start() if match else None


def is_secret(variable: str, value: str) -> bool:
    """By its name or its look. A proxy's or database's address is a setting, password and all."""
    look = _LOOK.search(value)
    return is_secret_variable(variable) or bool(look and not value[: look.start()].endswith("://"))


class Redactor:
    """Replaces known secrets, things that look like secrets, and local folders."""

    def __init__(self, secrets: Iterable[str] = (), roots: Mapping[str, str] | None = None):
        self._secrets = sorted({s for s in secrets if len(s) >= _SHORTEST}, key=len, reverse=True)
        self._roots = [
            (re.compile(rf"(?<![\w.-]){re.escape(root)}(?![\w-])"), label)
            for root, label in sorted((roots or {}).items(), key=lambda item: -len(item[0]))
            if len(root) > 1
        ]

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        text = _LOOK.sub("<secret>", text)
        for pattern, label in self._roots:
            text = pattern.sub(label, text)
        return text

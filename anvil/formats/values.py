"""Free-form values: request fields, flags and environment variables."""

import json
import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema

from anvil.formats.units import show

_SAFE_INTEGER = 2**53 - 1


def _json(value: Any, largest: float) -> Any:
    if isinstance(value, dict):
        return {key: _json(item, largest) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [_json(item, largest) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{show(value)} has no JSON form. Write a finite number.")
    if not isinstance(value, str | int | float):
        raise ValueError(f'TOML reads {value} as a date or time. Put it in quotes: "{value}".')
    if not isinstance(value, str) and abs(value) > largest:
        raise ValueError(f"{value} is too large for JSON to hold exactly. Keep it under 2^53.")
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _setting(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"Expected text or a number, and found {show(value)}.")
    return as_text(_json(value, math.inf))


def _variable(name: str) -> str:
    # The value is not shown: it may be the secret itself, pasted in place of its name.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError('Expected the name of an environment variable, such as "HF_TOKEN".')
    return name


RequestValue = Annotated[Any, AfterValidator(lambda value: _json(value, _SAFE_INTEGER))]
FlagValue = Annotated[Any, AfterValidator(lambda value: _json(value, math.inf))]
Setting = Annotated[
    Any, AfterValidator(_setting), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
Variable = Annotated[str, AfterValidator(_variable)]

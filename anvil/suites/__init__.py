"""Quality cases, and the deterministic oracles that score them."""

from typing import Any

from anvil.suites.base import SuiteKind
from anvil.suites.context import ContextSuite

SUITES: dict[str, SuiteKind[Any]] = {
    "context": ContextSuite(),
}

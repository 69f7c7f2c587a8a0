"""Quality cases, and the deterministic oracles that score them."""

from typing import Any

from anvil.suites.agentic import AgenticSuite
from anvil.suites.base import SuiteKind
from anvil.suites.cases import CasesSuite
from anvil.suites.command import CommandSuite
from anvil.suites.concurrent_context import ConcurrentSuite
from anvil.suites.context import ContextSuite
from anvil.suites.fidelity import FidelitySuite
from anvil.suites.preflight import PreflightSuite
from anvil.suites.structured import StructuredSuite

SUITES: dict[str, SuiteKind[Any]] = {
    "preflight": PreflightSuite(),
    "structured": StructuredSuite(),
    "context": ContextSuite(),
    "concurrent_context": ConcurrentSuite(),
    "agentic": AgenticSuite(),
    "fidelity": FidelitySuite(),
    "cases": CasesSuite(),
    "command": CommandSuite(),
}

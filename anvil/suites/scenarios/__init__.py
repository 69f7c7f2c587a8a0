"""The scenarios of the `agentic` suite. Their order is part of the rules."""

from anvil.suites.scenarios.base import Scenario
from anvil.suites.scenarios.editing import DebugLoop, StructuredEdit
from anvil.suites.scenarios.thinking import LateRecall, Planning, Reasoning
from anvil.suites.scenarios.tool_use import DependentResult, ErrorRecovery, Parallel, ToolSequence

SCENARIOS: tuple[type[Scenario], ...] = (
    Planning,
    Reasoning,
    StructuredEdit,
    ToolSequence,
    Parallel,
    DependentResult,
    ErrorRecovery,
    DebugLoop,
    LateRecall,
)

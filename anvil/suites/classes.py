"""The class of each way in which a case can fail."""

from anvil.formats.records import Failure

_CLASSES = {
    "reasoning_budget_exhausted": ("reasoning_budget_exhausted",),
    "parser_failure": (
        *("malformed_reply", "no_output", "unparsed_tool_call", "malformed_arguments"),
        *("invalid_json", "unparsed_reasoning"),
    ),
    "protocol_failure": (
        *("unknown_tool", "invalid_arguments", "missing_tool_call", "wrong_tool_call"),
        *("too_many_steps", "schema_violation", "stop_ignored", "bad_usage", "wrong_model"),
        *("no_reasoning", "prompt_truncated", "reply_too_long", "incomplete_transcript"),
    ),
    "infrastructure_failure": (
        *("connection_failed", "stream_cut", "stalled", "error_event", "abnormal_finish"),
        *("client_error", "http_error", "check_failed", "check_unknown", "blocked", "not_graded"),
    ),
}
_BY_CODE = {code: name for name, codes in _CLASSES.items() for code in codes}


def class_of(failure: Failure) -> str:
    if is_refusal(failure):
        return "protocol_failure"
    return _BY_CODE.get(failure.kind, "final_answer_failure")


def is_refusal(failure: Failure) -> bool:
    """The server understood the request, and does not take it."""
    return failure.message.startswith(("HTTP 400", "HTTP 422", "HTTP 501"))

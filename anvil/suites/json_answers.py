"""JSON answers and tool calls: reading them strictly, and checking them by schema and by value."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from anvil.formats.records import Failure, ToolCall, Turn
from anvil.suites import oracles

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
WHOLE: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
FLAG: Schema = {"type": "boolean"}

_FENCED = re.compile(r"```[a-zA-Z]*[ \t]*\r?\n(.*?)```", re.DOTALL)
# How models write tool calls, which the engine's parser should have taken out of the text.
_CALL_MARKUP = re.compile(
    r"</?tool_call|<function[= ]|\[TOOL_CALLS\]|<\|(python_tag|tool.call|channel)|tool\u2581call"
    r'|\A\W{0,12}(json)?\W{0,12}"name"\s*:\s*"\w+"\s*,\s*"(arguments|parameters)"'
)


def record(**fields: Schema) -> Schema:
    """Every field required and no others allowed, as strict modes demand."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def many(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def one_of(*words: str) -> Schema:
    return {"type": "string", "enum": list(words)}


def tool(name: str, description: str, /, **parameters: Schema) -> Schema:
    function = {"name": name, "description": description, "parameters": record(**parameters)}
    return {"type": "function", "function": function}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return table


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def parse(text: str) -> Any:
    """Raises ValueError."""
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def compiled(pattern: str) -> Any:
    """RE2 takes linear time, so no pattern in a stranger's bundle can stall `verify`."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(
            cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        ) from None


def _pattern(validator: Any, pattern: str, value: Any, _schema: Schema) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not compiled(pattern).search(
        value.encode(errors="replace").decode()
    ):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def violation(value: Any, schema: Schema | bool) -> str | None:
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    base = validators.validator_for(schema, Draft202012Validator)
    if isinstance(schema, dict):  # or a reference to its root would go back to the stock checker
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    if '"patternProperties": {' in json.dumps(schema):
        return "the schema cannot be applied (patternProperties)"
    # With a registry of its own it never fetches a reference.
    checker = validators.extend(base, {"pattern": _pattern})(schema, registry=Registry())  # type: ignore[no-untyped-call]
    try:
        error = exceptions.best_match(checker.iter_errors(value))
    except Exception as broken:  # a schema is the user's, and can fail in any way
        return f"the schema cannot be applied ({type(broken).__name__})"
    return None if error is None else f"{error.json_path}: {error.message}"[:300]


def same(ours: Any, theirs: Any) -> bool:
    """As JSON: 1 is 1.0, and is not true."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(same(ours[k], theirs[k]) for k in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return isinstance(ours, bool) == isinstance(theirs, bool) and bool(ours == theirs)


def value_of(turn: Turn, schema: Schema | bool, strict: bool) -> Any:
    """The answer's value, or a Failure. Unless `strict`, it may be in one fenced block."""
    if failure := oracles.absent(turn):
        return failure
    text = oracles.visible(turn.content)
    if not strict and len(blocks := _FENCED.findall(text)) == 1:
        text = blocks[0]
    try:
        value = parse(text)
    except ValueError as error:
        return Failure("invalid_json", f"The answer is not JSON ({error}): {text[:200]}")
    why = violation(value, schema)
    return Failure("schema_violation", f"The answer breaks its schema at {why}") if why else value


def leaked_call(turn: Turn) -> Failure | None:
    if _CALL_MARKUP.search(text := oracles.visible(turn.content)):
        return Failure("unparsed_tool_call", f"A tool call came back as text: {text[:200]}")
    return None


def arguments_of(call: ToolCall, turn: Turn, tools: list[Schema]) -> Mapping[str, Any] | Failure:
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
    if call.name not in schemas:
        return Failure("unknown_tool", f"It called {call.name[:100]!r}, which was not offered.")
    try:
        arguments: dict[str, Any] = parse(call.arguments or "{}")
    except ValueError:
        if turn.finish_reason == "length":
            return Failure("reasoning_budget_exhausted", "The output tokens ran out in a call.")
        message = f"The arguments of {call.name} are not JSON: {call.arguments[:200]}"
        return Failure("malformed_arguments", message)
    if why := violation(arguments, schemas[call.name]):
        return Failure("invalid_arguments", f"The arguments of {call.name} are wrong at {why}")
    return arguments

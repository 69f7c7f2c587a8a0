"""Whatever a file holds, it gives requests that can be sent, or a BadInput that can be shown."""

import json

import attrs
import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from anvil.datasets import read_dataset, read_trace
from anvil.errors import BadInput

QUICK = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
NAMES = st.sampled_from(
    [
        *("messages", "body", "prompt", "instruction", "input", "system", "image", "role"),
        *("content", "type", "text", "image_url", "url", "tool_calls", "\ud800"),
        *("timestamp", "timestamp_s", "input_length", "max_tokens", "hash_ids"),
    ]
)
WORDS = st.sampled_from(["user", "tool", "<image>", "data:", "a\0", "[", "", "0001-01-01T00:00+01"])
VALUES = st.recursive(
    st.none() | st.integers() | st.just(10**400) | st.floats() | NAMES | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)
GOOD_ROWS = st.sampled_from([{}, {"timestamp": 1, "prompt": "a"}])
TURNS = st.lists(st.fixed_dictionaries({"role": st.just("user"), "content": VALUES}), max_size=2)
ROWS = st.builds(dict.__or__, GOOD_ROWS, st.dictionaries(NAMES, VALUES | TURNS, max_size=2))
PIECES = [
    b"prompt",
    b"image",
    b"sep=",
    b"a",
    b"\xef\xbb\xbf",
    *(bytes([c]) for c in b'", ;\t\r\n\xe9\x81[]{'),
]


def check(read, *arguments):
    try:
        result = read(*arguments)
    except BadInput as error:
        str(error).encode()
    else:
        msgspec.json.encode(attrs.asdict(result))


@QUICK
@given(st.lists(ROWS | VALUES, min_size=1, max_size=2), st.sampled_from([None, "text"]))
def test_no_json_raises_anything_but_bad_input(save, rows, column):
    path = save("d.jsonl", "\n".join(map(json.dumps, rows)))
    check(read_dataset, path, column)
    check(read_trace, path)


@QUICK
@given(st.lists(st.sampled_from(PIECES), max_size=20).map(b"".join) | st.binary(max_size=20))
def test_no_bytes_raise_anything_but_bad_input(save, raw):
    for name in ("d.csv", "d.txt", "d.json"):
        check(read_dataset, save(name, raw))
    check(read_trace, save("t.jsonl", raw))

from contextlib import closing, contextmanager

import pytest

from anvil.engines import DIALECTS
from anvil.engines.api import Api
from anvil.formats.records import Counters
from anvil.load.endpoint import Endpoint
from tests.support.captures import CAPTURES, on_the_wire
from tests.support.scripted import serving

NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


@contextmanager
def replaying(engine, **renamed):
    def script(path, body):
        route = path.rpartition("/")[2]
        name = f"{engine}/{renamed.get(route, route)}"
        yield on_the_wire(name) if (CAPTURES / f"{name}.http").exists() else NOT_FOUND

    with serving(script) as url, closing(Api(Endpoint(url, "smollm2"))) as api:
        yield api


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm", "ollama", "transformers"])
def test_any_compatible_server_is_seen_to_be_ready(engine):
    with replaying(engine) as api:
        assert DIALECTS["openai"].readiness(api) == 200


def test_a_server_that_is_loading_is_not_ready():
    with replaying("llama.cpp", health="health-loading") as api:
        assert DIALECTS["llama.cpp"].readiness(api) == 503


def test_llama_cpp_gives_its_identity_and_counters():
    with replaying("llama.cpp") as api:
        assert DIALECTS["llama.cpp"].identity(api) == {
            "model": "smollm2",
            "owned_by": "llamacpp",
            "root": "models/smollm2-135M-q8_0.gguf",
            "context_tokens": 4096,
            "weights_bytes": 143025408,
            "version": "b1-3c585b3",
            "slots": 1,
        }
        assert DIALECTS["llama.cpp"].counters(api) == Counters(
            generated_tokens=224, running=0, waiting=0
        )


@pytest.mark.parametrize("kind", ["vllm", "openai"])
def test_vllm_gives_its_identity_token_counts_and_counters(kind):
    dialect = DIALECTS[kind]
    with replaying("vllm") as api:
        assert dialect.identity(api)["version"].startswith("0.32")
        assert dialect.count_tokens(api, "chat", []) == 2
        counters = dialect.counters(api)
    assert counters.prefix_queries > counters.prefix_hits > 0 < counters.generated_tokens
    assert (counters.running, counters.waiting, counters.preemptions, counters.kv_usage) == (0,) * 4


@pytest.mark.parametrize("kind", DIALECTS)
def test_missing_routes_lower_what_is_known_and_no_more(kind):
    with replaying("transformers") as api:
        assert DIALECTS[kind].identity(api) == {}
        assert DIALECTS[kind].count_tokens(api, "chat", []) is None
        assert DIALECTS[kind].counters(api) == Counters()


def test_counters_are_summed_over_labels_and_garbled_lines_are_passed_over():
    text = b'x:generation_tokens_total{e="0"} 3\ngeneration_tokens_total{ oops\n'
    text += b'x:generation_tokens_total{e="1"} 4\nx:spec_decode_num_drafts_total NaN\n'
    with (
        serving(lambda *_: [b"HTTP/1.0 200 OK\r\n\r\n" + text]) as url,
        closing(Api(Endpoint(url, "smollm2"))) as api,
    ):
        assert DIALECTS["openai"].counters(api) == Counters(generated_tokens=7)

import time

import httpx
import pytest

from tests.support.lab import anvil, wait_for


@pytest.fixture
def http():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


def ask(http, url, text, **fields):
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 4, **fields}
    return http.post(f"{url}/v1/chat/completions", json=body)


def test_it_says_what_it_is(http, sims):
    url = sims.start()
    assert http.get(f"{url}/v1/models").json()["data"][0]["owned_by"] == "anvil-sim"
    assert "simulated" in ask(http, url, "Hello").json()["choices"][0]["message"]["content"]


def test_it_is_never_earlier_than_it_was_told_to_be(http, sims):
    url = sims.start("--first-token-ms=100", "--token-ms=50", "--prefill-us=1000")
    began = time.monotonic()
    usage = ask(http, url, "word " * 100).json()["usage"]
    assert time.monotonic() - began >= 0.1 + 3 * 0.05 + usage["prompt_tokens"] / 1000


def test_its_cache_holds_prefixes_in_whole_blocks_and_its_counters_add_up(http, sims):
    url = sims.start("--block-tokens=16")
    texts = ["same " * 60 + "a", "same " * 60 + "b", "other " + "same " * 60]
    usages = [ask(http, url, text).json()["usage"] for text in texts]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 64, 16]
    metrics = http.get(f"{url}/metrics").text
    assert "sim:generation_tokens_total 12\n" in metrics
    assert "sim:prefix_cache_hits_total 80\n" in metrics


def test_requests_beyond_its_slots_wait(http, sims):
    url = sims.start("--slots=1", "--token-ms=60000")
    body = {"messages": [{"role": "user", "content": "x"}], "stream": True}
    with http.stream("POST", f"{url}/v1/chat/completions", json=body):
        with pytest.raises(httpx.ReadTimeout):
            http.post(f"{url}/v1/chat/completions", json=body | {"max_tokens": 1}, timeout=0.5)
        assert "sim:num_requests_running 1\n" in http.get(f"{url}/metrics").text
    wait_for(lambda: "running 0\n" in http.get(f"{url}/metrics").text, "the slot to be freed")


def test_bad_requests_are_refused_and_it_serves_on(http, sims):
    url = sims.start()
    for content in (b"{", b"[]", b'{"messages": 3}', b'{"messages": ["x"]}'):
        assert http.post(f"{url}/v1/chat/completions", content=content).status_code == 400
    assert ask(http, url, "x", max_tokens=10**9).status_code == 400
    assert ask(http, url, "x").status_code == 200


def test_it_listens_on_loopback_alone_and_names_a_taken_port(sims):
    assert anvil("sim", "--host", "0.0.0.0").returncode == 2
    result = anvil("sim", "--port", sims.start().rpartition(":")[2])
    assert (result.returncode, "Cannot listen" in result.stderr) == (2, True)

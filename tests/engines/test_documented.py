"""SGLang and TensorRT-LLM, on servers written to the replies that their sources describe."""

import json

from tests.support.scripted import DONE, event, refuses, serving, stream

KEY = "a-key-that-looks-like-nothing"


def ok(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return [b"HTTP/1.0 200 OK\r\n\r\n" + text.encode()]


def words(body):
    return len(json.dumps(body.get("messages") or body["prompt"]).split()) + 5


def answer(body):
    usage = {"prompt_tokens": words(body), "completion_tokens": 6}
    return [stream(event(content="a b c"), event(content=" d e f"), event("length", usage), DONE)]


def measure(lab, kind, script, **workload):
    heard = []
    with serving(script, heard=heard) as url:
        bundle = lab.measure({"engine": {"kind": kind, "url": url}}, output_tokens=6, **workload)
    return bundle, {path for path, _ in heard}


def test_sglang(lab):
    served = [0]

    def script(path, body):
        if path == "/v1/chat/completions":
            served[0] += 1
            return answer(body)
        if path == "/metrics":
            return ok(
                f'sglang:generation_tokens_total{{is_streaming="true"}} {6 * served[0]}\n'
                f'sglang:generation_tokens_total{{is_streaming="false"}} 11\n'
                f"sglang:spec_verify_calls_total {2 * served[0]}\n"
                f'sglang:num_retracted_requests_total{{tp_rank="0"}} {served[0]}\n'
                f'sglang:num_retracted_requests_total{{tp_rank="1"}} {served[0]}\n'
            )
        info = {"version": "0.5.23", "tp_size": 2, "speculative_algorithm": "EAGLE"}
        info |= {"api_key": KEY, "admin_api_key": KEY, "launch_command": f"x --api-key {KEY}"}
        pages = {"/ready": "", "/server_info": info, "/v1/models": {"data": [{"id": "sim"}]}}
        pages["/tokenize"] = body and {"count": words(body)}
        return ok(pages[path]) if path in pages else refuses(404, "Not Found")

    bundle, paths = measure(lab, "sglang", script)
    (row,) = bundle.rows
    assert (row["metrics"]["spec_accept_len"], row["metrics"]["preemptions"]) == (3, 3)
    assert bundle.summary["identity"]["arms"]["incumbent"]["reported"] == {
        "model": "sim",
        "version": "0.5.23",
        "tensor_parallel": 2,
        "speculation": "EAGLE",
    }
    assert (KEY in bundle.everything(), "/health" in paths) == (False, False)
    assert bundle.events(kind="sized")[0]["method"] == "tokenize"


def test_trtllm(lab):
    known = {"model", "messages", "prompt", "max_tokens", "stream", "stream_options"}
    known |= {"temperature", "top_p", "ignore_eos"}
    served = [0]

    def script(path, body):
        if path.endswith("completions"):
            served[0] += 1
            return refuses(400, "extra_forbidden") if set(body) - known else answer(body)
        pages = {
            "/health": "",
            "/version": {"version": "1.3.0rc5"},
            "/v1/models": {"data": [{"id": "sim"}]},
            "/metrics": [{"iter": 1}],
            "/prometheus/metrics": f"trtllm_generation_tokens_total {6 * served[0]}\n"
            f"trtllm_spec_decode_num_draft_tokens_total {8 * served[0]}\n"
            f"trtllm_spec_decode_num_accepted_tokens_total {4 * served[0]}\n",
        }
        if path == "/_internal/tokenize":
            return ok({"count": words(body)}) if "prompt" in body else refuses(400, "No prompt")
        return ok(pages[path]) if path in pages else refuses(404, "Not Found")

    for endpoint, method in (("chat", "usage"), ("completions", "tokenize")):
        bundle, _ = measure(lab, "trtllm", script, fixed_length=True, endpoint=endpoint)
        (row,) = bundle.rows
        assert (row["eligible"], bundle.events(kind="sized")[0]["method"]) == (True, method)
        assert (row["metrics"]["spec_accept_rate"], row["metrics"]["spec_accept_len"]) == (
            0.5,
            None,
        )


def test_a_vllm_that_says_it_fakes_acceptance_is_never_promoted(lab):
    config = {"speculative_config": {"method": "mtp", "rejection_sample_method": "synthetic"}}

    def script(path, body):
        if path.startswith("/server_info"):
            return ok({"vllm_config": config})
        return answer(body) if path.endswith("completions") else refuses(404, "Not Found")

    assert "faked-acceptance" in measure(lab, "vllm", script)[0].codes

"""An outside harness for a `command` suite: does the server do what a client relies on?

anvil gives it the endpoint, an output folder and a deadline in its environment.
"""

import json
import os
import time
import urllib.error
import urllib.request
from pathlib import Path

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def chat(messages: object, **fields: object) -> tuple[int, dict]:
    body = {"model": os.environ["ANVIL_MODEL"], "messages": messages, "temperature": 0, **fields}
    request = urllib.request.Request(
        os.environ["ANVIL_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
        },
    )
    try:
        with OPENER.open(
            request, timeout=float(os.environ["ANVIL_DEADLINE"]) - time.time()
        ) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, {}


def usage_adds_up() -> bool:
    usage = chat([{"role": "user", "content": "Hello"}], max_tokens=8)[1]["usage"]
    return usage["prompt_tokens"] + usage["completion_tokens"] == usage["total_tokens"]


def a_cut_answer_says_length() -> bool:
    reply = chat([{"role": "user", "content": "Write a long story."}], max_tokens=3)[1]
    return reply["choices"][0]["finish_reason"] == "length"


def a_bad_request_is_refused() -> bool:
    return 400 <= chat("not a list")[0] < 500


cases = []
for check in (usage_adds_up, a_cut_answer_says_length, a_bad_request_is_refused):
    try:
        cases.append({"id": check.__name__, "passed": check()})
    except (OSError, LookupError) as error:
        cases.append({"id": check.__name__, "passed": None, "message": repr(error)})
Path(os.environ["ANVIL_OUTPUT"], "report.json").write_text(json.dumps({"cases": cases}))

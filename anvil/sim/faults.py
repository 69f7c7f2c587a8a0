"""The ways in which the simulator can be made to misbehave."""

FAULTS = {
    "no-start": "exit before listening",
    "never-ready": "answer 503 for ever",
    "crash": "exit in the middle of an answer",
    "out-of-memory": "log an out-of-memory error and exit",
    "http-error": "answer 500",
    "error-event": "send an error event after some tokens",
    "cut": "close the stream with no finish reason",
    "abort": 'finish with the reason "abort"',
    "stall": "send only keep-alive comments after the first token",
    "garbage": "send an event that is not JSON",
    "no-usage": "report no token counts",
    "no-cache-report": "report no cached tokens",
    "no-tokenize": "offer no /tokenize",
    "wrong-answer": "give the wrong secret code",
    "short-answers": "stop at half the length, even with ignore_eos",
    "truncate": "silently read only half of the prompt",
    "stale-cache": "serve unseen prompts from the cache",
    "forgetful-cache": "keep only the latest prompt in the cache",
    "foreign-traffic": "count tokens that nobody asked for",
}

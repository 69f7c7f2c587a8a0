"""Just enough of the chat API: python -m toy.server HOST PORT"""

import json
import os
import signal
import socketserver
import sys
from http.server import BaseHTTPRequestHandler

from toy.decode import count_tokens, generate


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def begin(self, status: int) -> None:
        self.send_response_only(status)
        self.end_headers()

    def event(self, **fields: object) -> None:
        self.wfile.write(f"data: {json.dumps(fields)}\n\n".encode())

    def do_GET(self) -> None:
        self.begin(200 if self.path == "/health" else 404)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.begin(200 if self.path == "/v1/chat/completions" else 404)
        prompt, made = body["messages"][-1]["content"], 0
        for token in generate(prompt, body.get("max_tokens", 0), body.get("ignore_eos", False)):
            self.event(choices=[{"delta": {"content": token}}])
            made += 1
        usage = {"prompt_tokens": count_tokens(prompt), "completion_tokens": made}
        self.event(choices=[{"delta": {}, "finish_reason": "stop"}], usage=usage)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    socketserver.ThreadingTCPServer.request_queue_size = 128
    socketserver.ThreadingTCPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()

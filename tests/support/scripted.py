"""A loopback server that plays a script to every request, and the bytes of streamed replies."""

import json
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
DONE = b"data: [DONE]\n\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(finish=None, usage=None, **delta):
    body = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": usage}
    return b"data: %b\n\n" % json.dumps(body).encode()


def stream(*events):
    return HEAD + b"".join(map(chunk, events)) + chunk(b"")


def engine(answer):
    """A script for a server that has only chat: `answer(body)` is the script of each request."""

    def script(path, body):
        chat = path.endswith("/chat/completions")
        return answer(body) if chat else [b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"]

    return script


def says(body, text="Hello there"):
    usage = {"prompt_tokens": len(json.dumps(body["messages"]).split()) + 5, "completion_tokens": 2}
    return [stream(event(content=text), event("stop", usage), DONE)]


def refuses(status, message):
    return [b"HTTP/1.0 %d No\r\n\r\n%b" % (status, json.dumps({"error": message}).encode())]


@contextmanager
def serving(script, tls=None, heard=None, port=0):
    """`script(path, body)` yields bytes to send, and seconds to wait."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            start = self.rfile.readline().split()
            headers = dict(
                line.lower().split(b":", 1) for line in iter(self.rfile.readline, b"\r\n")
            )
            body = self.rfile.read(int(headers.get(b"content-length", 0)))
            if heard is not None:
                heard.append(
                    (
                        start[1].decode(),
                        {k.decode(): v.strip().decode() for k, v in headers.items()},
                    )
                )
            with suppress(OSError):
                for step in script(start[1].decode(), json.loads(body or "null")):
                    self.wfile.write(step) if isinstance(step, bytes) else time.sleep(step)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 256

    with Server(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()

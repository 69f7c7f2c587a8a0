"""Real replies of real engines, saved with their chunking removed."""

from pathlib import Path

from tests.support.scripted import chunk

CAPTURES = Path(__file__).parents[1] / "captures"


def on_the_wire(name):
    head, _, body = (CAPTURES / f"{name}.http").read_bytes().partition(b"\r\n\r\n")
    if b"chunked" in head.lower():
        events = [event + b"\n\n" for event in body.split(b"\n\n") if event]
        body = b"".join(map(chunk, [*events, b""]))
    return head + b"\r\n\r\n" + body

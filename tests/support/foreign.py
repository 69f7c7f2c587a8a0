"""Evidence as other people lay it out."""

import json

from tests.support.forge import sha


class Theirs:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def write(self, name, content, **more):
        """Gives the file's pin."""
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(data)
        return {"path": name, "sha256": sha(data), **more}

    def manifest(self, *pins, name="manifest.json"):
        return self.write(name, {"files": list(pins)})


def absent(name):
    return {"path": name, "sha256": sha(name.encode())}


def lists(files):
    return files.matched, files.mismatched, files.missing

import json

import pytest


@pytest.fixture
def save(tmp_path):
    """Writes bytes or text as they are, and a list as JSON Lines."""

    def save(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save

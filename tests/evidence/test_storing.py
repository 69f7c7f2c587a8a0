import subprocess

import pytest

from anvil.evidence import provenance, segments
from anvil.evidence.store import Store
from anvil.formats.records import Request, Text
from tests.support.synthetic import request


def test_segments_are_bounded_and_lose_nothing(tmp_path):
    store, stored = Store(tmp_path), []
    with segments.SegmentWriter(store, lambda *pair: stored.append(pair)) as writer:
        for index in range(100):
            text = Text(
                index=index,
                messages=[{"content": "x" * 100_000}],
                content="",
                reasoning="",
                tool_calls=[],
            )
            writer.add(request(index), text)
    assert len(stored) == 3
    assert max(len(store.get(text)) for _, text in stored) < segments.SEGMENT_BYTES + 101_000
    assert [r.index for records, _ in stored for r in store.lines(records, Request)] == list(
        range(100)
    )


def test_a_failed_write_is_not_swallowed(tmp_path):
    (tmp_path / "objects").touch()
    text = Text(index=0, messages=[], content="", reasoning="", tool_calls=[])
    with pytest.raises(FileExistsError), segments.SegmentWriter(Store(tmp_path), print) as writer:
        writer.add(request(), text)


def test_git_provenance_names_the_commit_and_what_was_not_committed(tmp_path):
    def git(*args):
        command = [
            "git",
            "-c",
            "user.name=t",
            "-c",
            "user.email=t@example.com",
            "-c",
            "commit.gpgsign=false",
            *args,
        ]
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    def describe():
        found = provenance.describe(tmp_path, ["c.toml"], ["weights"])
        return found and (found.commit, found.dirty, found.uncommitted)

    for name in ("c.toml", "weights", "unrelated"):
        (tmp_path / name).write_text("1")
    assert describe() is None
    git("init")
    assert describe() == (None, False, ["c.toml"])
    git("add", "c.toml")
    git("commit", "-m", "first")
    commit = git("rev-parse", "HEAD").strip()
    assert describe() == (commit, False, [])
    (tmp_path / "c.toml").write_text("22")
    assert describe() == (commit, True, ["c.toml"])

import json
import os

import pytest

from anvil.datasets import read_dataset
from anvil.datasets.source import MAX_FILE_BYTES
from anvil.errors import BadInput

SYSTEM = {"role": "system", "content": "Be brief"}
USER = {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "Hello"}


def prompts(path, column=None):
    return [sample[-1]["content"] for sample in read_dataset(path, column).samples]


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(
    "row",
    [
        {"messages": [SYSTEM, USER, ANSWER], "tools": []},
        [SYSTEM, USER],
        {"custom_id": "1", "body": {"model": "m", "messages": [SYSTEM, USER]}},
        {
            "system": "Be brief",
            "conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}],
        },
        {" Question ": "Hi", "SYSTEM": "Be brief", "text": None, "tags": ["a"]},
        {"input": [SYSTEM, USER]},
    ],
)
def test_every_form_of_row_gives_the_same_request(save, row, copies):
    assert read_dataset(save("d.jsonl", [row] * copies)).samples == [[SYSTEM, USER]] * copies


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.JSON", '["a", "b"]'),
        ("d.json", '{"prompt": "a"}\n\n{"prompt": "b"}'),
        ("d.jsonl", '[\n {"text": "a"},\n {"text": "b"}\n]'),
        ("d.ndjson", '"a"\r\ufeff"b"\r'),
        ("d.json", '{"version": 1, "prompts": ["a", {"query": "b"}]}'),
        ("d.txt", "a\r\n \r\nb"),
        ("d.csv", "id;Prompt ;;\r\n1;a;;\r\n;;;\r\n2;b;;\r\n"),
        ("d.csv", "sep=|\nid|prompt\n1|a\n2|b\n"),
        ("d.csv", "Our prompts, March\n\n,prompt\r0,a\r1,b\r"),
        ("d.csv", '"id", "prompt"\n1, "a"\n2, b\n'),
        ("d.csv", "a,,\n,,\nb,,\n"),
        ("d.csv", "prompt\na\n,,\nprompt\nb\n"),
        ("d.tsv", "prompt\tid\na\t1\nb\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(save, name, text, encoding):
    assert prompts(save(name, text.encode(encoding))) == ["a", "b"]


def test_prompt_text_comes_through_exactly(save):
    text = ' a, "b";\u2028c\x0c\u00a0\U0001f600 '
    assert prompts(save("d.jsonl", json.dumps({"text": text}, ensure_ascii=False))) == [text]
    assert prompts(save("d.txt", text + "\n")) == [text]
    assert prompts(save("d.csv", f"prompt\n{text}\n")) == [text]
    cell = text + "\r\n\n" + "x" * 200_000
    quoted = cell.replace('"', '""')
    assert prompts(save("d.csv", f'id,prompt\n1,"{quoted}"\n')) == [cell]


def test_a_table_with_no_header_keeps_its_first_row_and_says_so(save):
    lines = ["Hello there, world", "Define: image, text", "Why?"]
    path = save("d.csv", "\n".join(lines))
    assert prompts(path) == lines
    assert "no header" in read_dataset(path).notes[0]


def test_windows_1252_is_read_with_a_note(save):
    path = save("d.csv", "prompt\nCafé at 5 €\n".encode("cp1252"))
    assert prompts(path) == ["Café at 5 €"]
    assert "Windows-1252" in read_dataset(path).notes[0]


def test_alpaca_joins_instruction_and_input(save):
    rows = [{"instruction": "Add", "input": "1, 2"}, {"instruction": "Sing", "input": ""}]
    assert prompts(save("d.jsonl", rows)) == ["Add\n\n1, 2", "Sing"]


def test_a_named_column_settles_which_is_the_prompt(save):
    path = save("d.csv", "prompt,text,Body\na,b,c\n")
    assert (prompts(path, "text"), prompts(path, "body")) == (["b"], ["c"])
    with pytest.raises(BadInput, match='Did you mean "Body"'):
        read_dataset(path, "bdy")


def test_a_conversation_may_end_with_a_tool_result(save):
    call = {"role": "assistant", "content": "", "tool_calls": [{"id": "1"}]}
    result = {"role": "tool", "content": "4", "tool_call_id": "1"}
    path = save("d.jsonl", [[USER, call, result, ANSWER]])
    assert read_dataset(path).samples == [[USER, call, result]]


def test_whatever_is_left_out_is_noted_once(save):
    rows = [{"id": 1, "messages": [USER, ANSWER]}, {"prompt": " "}, {"messages": [ANSWER]}]
    assert read_dataset(save("d.jsonl", rows)).notes == [
        "d.jsonl:1: What follows the last user or tool message is dropped.",
        "d.jsonl:2: A row with no prompt from the user is skipped. (2 times in all)",
        'd.jsonl: The rows keep their prompts in different fields: "messages", "prompt".',
        'd.jsonl: Not used: "id".',
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "prompt,text\na,b\n", ":2: The prompt could be .* dataset_column"),
        ("d.csv", "id,sentence\n1,a\n", ':1: .*"sentence". Set dataset_column'),
        ("d.csv", "prompt,Prompt\na,b\n", ":1: Two columns"),
        ("d.csv", 'prompt\na\n"b\nc\n', ":3: A quote opens"),
        ("d.csv", 'id,prompt\n1,"a\n2,"b"\n', ":2: A quote opens"),
        ("d.csv", "id,prompt\n1,a, b\n", ":2: This row has more cells"),
        ("d.csv", "prompt\né\n".encode() + b"\xe9", ":3: This is not UTF-8"),
        ("d.csv", b"PK\x03\x04\x14\x00\x06", ":1: This is not text"),
        ("d.jsonl", '"a"\n{"prompt": "b"\n"c"\n', ":2: This is not valid JSON"),
        ("d.jsonl", '"a"\n"\\ud83d"\n', ":2: .* half of a character"),
        ("d.jsonl", '{"prompt": "a", "prompt": "b"}', ":1: .* set twice"),
        ("d.jsonl", [USER, ANSWER], ":1: This row is a single message"),
        ("d.jsonl", [[{"role": "usr", "content": "a"}]], ':1: The role "usr"'),
        ("d.json", '{"data": [\n"a",\n{"prompt": 7}]}', ':3: "prompt" holds 7'),
        ("d.json", '{"train": ["a"], "test": ["b"]}', ":1: The rows could be in any"),
        pytest.param("d.json", "[" * 200_000, "nested past the limit", id="deep"),
        pytest.param("d.json", "9" * 5000, "number is too long", id="long number"),
        ("d.txt", "\n", "holds no prompts"),
        ("d.xlsx", "a", "ends in one of .jsonl"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(save, name, content, message):
    with pytest.raises(BadInput, match=message):
        read_dataset(save(name, content))


def test_pipes_folders_and_huge_files_are_refused_unread(tmp_path, save):
    os.mkfifo(tmp_path / "pipe.txt")
    (tmp_path / "folder.txt").mkdir()
    os.truncate(save("huge.txt", ""), MAX_FILE_BYTES + 1)
    causes = {"pipe": "regular file", "folder": "regular file", "huge": "1 GiB", "no": "not exist"}
    for name, cause in causes.items():
        with pytest.raises(BadInput, match=cause):
            read_dataset(tmp_path / f"{name}.txt")

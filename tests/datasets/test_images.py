import base64
import os

import pytest

from anvil.datasets import inline_images, read_dataset
from anvil.datasets.images import MAX_IMAGE_BYTES
from anvil.errors import BadInput

PNG = b"\x89PNG\r\n\x1a\n pixels"


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", "prompt,Image\nWhat?,pics/a.png\n"),
        ("d.csv", "prompt,image\nWhat?,pics\\a.png\n"),
        ("d.csv", 'prompt,images\nWhat?,"[""pics/a.png""]"\n'),
        ("d.jsonl", [[{"role": "user", "content": [image("pics/a.png"), text("What?")]}]]),
        (
            "d.jsonl",
            [
                {
                    "image": "pics/a.png",
                    "conversations": [{"from": "human", "value": "<image>\nWhat?"}],
                }
            ],
        ),
    ],
)
def test_every_way_of_naming_an_image_gives_the_same_parts(save, name, content):
    save("pics/a.png", PNG)
    dataset = read_dataset(save(name, content))
    assert dataset.samples == [[{"role": "user", "content": [image("pics/a.png"), text("What?")]}]]
    assert dataset.images == ["pics/a.png"]


def test_images_take_the_places_of_their_placeholders(save):
    save("a.png", PNG)
    save("b.gif", b"GIF89a")
    row = {"prompt": "Is <image> like <image>?", "images": ["b.gif", "a.png"]}
    dataset = read_dataset(save("d.jsonl", [row, row]))
    parts = [text("Is "), image("b.gif"), text(" like "), image("a.png"), text("?")]
    assert dataset.samples[0][0]["content"] == parts
    assert dataset.images == ["a.png", "b.gif"]


def test_inlining_goes_by_the_bytes_and_leaves_urls_and_the_original_alone(save):
    folder = save("a.jpg", PNG).parent
    inlined = image("data:image/png;base64," + base64.b64encode(PNG).decode())
    urls = [image("https://example.invalid/a.png"), inlined]
    messages = [{"role": "user", "content": [image("a.jpg"), *urls]}]
    assert read_dataset(save("d.jsonl", [messages])).images == ["a.jpg"]
    assert inline_images(messages, folder) == [{"role": "user", "content": [inlined, *urls]}]
    assert messages[0]["content"][0] == image("a.jpg")
    (folder / "a.jpg").unlink()
    with pytest.raises(BadInput, match="does not exist"):
        inline_images(messages, folder)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ("gone.png", "does not exist"),
        ("d.jsonl", "not a PNG"),
        ("huge.png", "20 MiB"),
        ("/pics/a.png", "relative to the dataset's folder"),
        ("C:\\pics\\a.png", "relative to the dataset's folder"),
        ("data:image/png;base64,aGk=", "not a PNG"),
        (["a.png", "b.png"], "one for each image"),
    ],
)
def test_an_image_that_cannot_be_sent_is_refused(save, images, cause):
    os.truncate(save("huge.png", PNG), MAX_IMAGE_BYTES + 1)
    with pytest.raises(BadInput, match=f":2: .*{cause}"):
        read_dataset(save("d.jsonl", ["Hi", {"prompt": "<image>", "images": images}]))

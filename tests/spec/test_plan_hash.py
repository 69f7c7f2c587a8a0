import json
import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from anvil.formats.plan import parse_plan
from tests.support.files import FILES, plan_of

MEANINGS = [
    ('"trial"', '"other"'),
    ("seed = 7", "seed = 9"),
    ("blocks = 4", "blocks = 5"),
    ("Naïve", "Short"),
    ("top_p = 0.95", "top_p = 0.9"),
    ("[1024, ", "[1025, "),
    ("[1, 4]", "[2, 4]"),
    ('["cold", "warm"]', '"cold"'),
    ("output_tokens = 256", "output_tokens = 255"),
    ("requests = 12", "requests = 12\nfixed_length = true"),
    ("context = 4096", "context = 4096\nrepetitions = 2"),
    ("concurrency = 4 }", "concurrency = 4, context = 32768 }"),
    ('"5%"', '"5.1%"'),
    ("max = 20000", "min = 20000"),
    ('"90%"', '"90%"\nwaive = "prior-attempts"'),
    ('new.toml"', 'new.toml"\nrole = "control"'),
    ('"abc"', '"abd"'),
    ('"llama.cpp"', '"openai"'),
    ('["server", ', '["server", "-v", '),
    ('"90s"', '"91s"'),
    ("scale = 1.0", "scale = 1"),
    ("tokens = 3", "tokens = 4"),
    ('"PCI"', '"pci"'),
    ('unset = ["engine.flags.enforce-eager"]', ""),
]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return plan_of(tmp_path_factory.mktemp("clean")).canonical()


def shuffled(value, chance):
    if not isinstance(value, dict):
        return value
    return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}


@given(
    chance=st.randoms(use_true_random=False),
    comment=st.text(st.characters(categories=["L", "N", "P", "Zs"]), max_size=20),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
    place=st.sampled_from(["a", "with space/é", "x/y/z"]),
)
def test_order_comments_line_ends_encoding_and_place_leave_the_plan_alone(
    tmp_path_factory, clean, chance, comment, ending, encoding, place
):
    def save(text):
        lines = tomli_w.dumps(shuffled(tomllib.loads(text), chance)).splitlines()
        noted = [f"{line} # {comment}" if chance.random() < 0.3 else line for line in lines]
        return ending.join(noted).encode(encoding)

    assert plan_of(tmp_path_factory.mktemp("saved") / place, save=save).canonical() == clean


@given(st.sets(st.sampled_from(MEANINGS)), st.sampled_from(MEANINGS))
def test_any_change_of_meaning_changes_the_plan(tmp_path_factory, others, change):
    files = dict(FILES)
    for old, new in sorted(others - {change}):
        files = {name: text.replace(old, new) for name, text in files.items()}
    folder = tmp_path_factory.mktemp("changed")
    assert (
        plan_of(folder, *change, files=files).canonical()
        != plan_of(folder, files=files).canonical()
    )


def test_each_change_of_meaning_gives_a_plan_of_its_own(tmp_path, clean):
    plans = {plan_of(tmp_path, *change).canonical() for change in MEANINGS}
    plans.add(plan_of(tmp_path, files={"recipes/weights.bin": "other"}).canonical())
    assert len(plans - {clean}) == len(MEANINGS) + 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[1024, 32768]", '["1K", "32k"]'),
        ("[1024, 32768]", '[1024.0, "32,768"]'),
        ("context = 4096", 'context = ["4 k"]'),
        ('"5%"', "0.05"),
        ('"5%"', '" 5.0 % "'),
        ('"90s"', '"1.5m"'),
        ('"90s"', '"1 min 30 S"'),
        ("max = 20000", 'max = "20s"'),
        ('["cold", "warm"]', '["Cold", "WARM"]'),
        ('"llama.cpp"', '"Llama.CPP"'),
        ('"e2e_p50_ms"', '"E2E_p50_ms"'),
        ("blocks = 4", 'blocks = "4"\nschema = "anvil.campaign/v1"\nincumbent = "incumbent"'),
        ("requests = 12", "repeats = 1\ngated = true\nmax_error_rate = 0"),
        ("temperature = 1.0", "temperature = 1"),
        ("top_p = 0.95", 'top_p = "0.95"'),
        ("ctx-size = 65536", '"--ctx-size" = "65536"\nverbose = false'),
        ('"../recipes/new.toml"', '"./../campaigns/../recipes/new.toml"'),
    ],
)
def test_other_spellings_give_the_same_plan(tmp_path, clean, old, new):
    assert plan_of(tmp_path, old, new).canonical() == clean


def test_the_plan_holds_no_location_and_reads_back_unchanged(tmp_path, clean):
    assert tmp_path.parent.name.encode() not in clean
    assert parse_plan(clean).canonical() == clean
    engine = json.loads(clean)["arms"]["new"]["engine"]
    assert (engine["folder"], list(engine["pins"])) == ("../recipes", ["../recipes/weights.bin"])

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anvil.load import sizing, words
from anvil.load.prompts import Passage, opening


def test_every_byte_of_a_nonce_has_a_word_of_its_own():
    assert len({opening(f"{byte:02x}") for byte in range(256)}) == len(words.OPENING_WORDS)


@given(st.binary(max_size=4), st.integers(0, 600), st.integers(-1, 10**6))
def test_a_passage_has_its_length_from_any_starting_point(seed, length, turn):
    passage = Passage.write(seed, length)
    assert len(" ".join(passage.turned(turn)).split()) == length
    assert passage == Passage.write(seed, length)


def test_passages_are_varied():
    sentences = Passage.write(b"", 5000).sentences
    assert len(set(sentences)) > 0.95 * len(sentences)


@pytest.mark.parametrize("context", [64, 128, 1000, 32768])
@pytest.mark.parametrize("characters_per_token", [2.2, 4.0, 5.0])
def test_prompts_are_sized_to_the_servers_count(context, characters_per_token):
    def count(passage):
        return 30 + int(len(" ".join(passage.sentences)) / characters_per_token)

    passage, counted = sizing.fit(b"seed", context, count)
    assert counted == count(passage)
    assert context - sizing.tolerance(context) <= counted <= context


def test_a_server_that_cuts_prompts_short_cannot_make_them_grow_without_end():
    passage, counted = sizing.fit(b"", 8000, lambda passage: min(2048, passage.words))
    assert counted == 2048
    assert passage.words <= 8000


def test_with_no_count_the_length_is_an_estimate_and_says_so():
    passage, counted = sizing.fit(b"", 1000, lambda passage: None)
    assert counted is None
    assert 700 < passage.words < 1000

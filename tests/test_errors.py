"""Messages name options in each caller's terms, and no other word of them changes."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue import EnsueError, Recommender
from ensue.data.query import Query
from ensue.errors import as_arguments, as_fields, as_flags, mention
from tests.commands import chain, frame


@pytest.mark.parametrize(
    ("option", "flags", "python", "http"),
    [
        (("--time-col", "none"), "--time-col none", 'time="none"', "--time-col none"),
        (("--two-sided", True), "--two-sided", "two_sided=True", "--two-sided"),
        (("--max-repeats", 0), "--max-repeats 0", "max_repeats=0", "max_repeats 0"),
        (("-k",), "-k", "k=", "k"),
        (("--null", "n a"), "--null 'n a'", 'null="n a"', "--null 'n a'"),
        (("--context-cols",), "--context-cols", "context=", "--context-cols"),
        (("--set", {"epochs": "N"}), "--set epochs=N", 'settings={"epochs": "N"}', "--set epochs=N"),
    ],
)
def test_an_option_is_spelt_in_the_callers_terms(option, flags, python, http):
    message = f"Give {mention(*option)} cannot."
    spelt = as_flags(message), as_arguments(message), as_fields(message, Query.model_fields)
    assert spelt == tuple(f"Give {each} cannot." for each in (flags, python, http))


@given(st.lists(st.sampled_from(["--filter", "-k", "none", "'", " ", "cannot"])).map("".join))
def test_other_text_stays_as_it_is(text):
    assert as_arguments(text) == as_fields(text, Query.model_fields) == text


def test_an_error_keeps_its_options_inside_another_and_between_processes():
    inner = pickle.loads(pickle.dumps(EnsueError(f"Give {mention('--seed', 1)}.")))
    outer = EnsueError(f"It failed. {inner}")
    assert str(outer) == "It failed. Give --seed 1."
    assert as_arguments(outer.message) == "It failed. Give seed=1."


def test_python_gets_a_sound_sentence():
    with pytest.raises(EnsueError) as refusal:
        Recommender().fit(frame(chain()), encoding="klingon")
    assert (
        str(refusal.value) == f"{refusal.value}" == "encoding= cannot be 'klingon'. Give one such as utf-8 or cp1252."
    )

"""Long labels lose whole words, never part of one."""

import random
import re

import pytest

from graphlens.diagram.items import Diagram, Item
from graphlens.diagram.shortening import shorten, shortened

WORDS = ["gelu", "approximate", "0.125", "1e-07", "3×3", "LayerNormalization", "größe", "a", "12"]


@pytest.mark.parametrize(
    ("text", "longest", "short"),
    [
        ("Conv2D 64, 3×3, stride 2, dilation 2, tanh", 32, "Conv2D 64, …, dilation 2, tanh"),
        ("encoder/layer_0/self_attention/query", 26, "encoder/layer_0/…/query"),
        ("transformer_layer_with_relative_attention", 32, "transformer_…_relative_attention"),
        ("RetrievalAugmentedTransformerEncoder", 20, "RetrievalAugmentedTransformerEncoder"),
    ],
)
def test_the_cut_is_at_the_largest_parts_that_fit(text, longest, short):
    assert shorten(text, longest) == short


def test_every_word_that_stays_is_whole():
    choose = random.Random(0)
    for _ in range(500):
        words = choose.choices(WORDS, k=choose.randint(1, 14))
        text = "".join(word + choose.choice([" ", "_", "/", ", "]) for word in words).rstrip(" _/,")
        short = shorten(text, 32)
        assert set(re.split("[ _/,]+", short)) <= {*words, "…"}
        assert len(short) <= max(32, len(words[0] + words[-1]) + 6)


def test_text_with_no_words_stays_bounded():
    assert len(shorten("f" * 100_000, 36)) < 110


def test_a_long_note_wraps_and_keeps_every_fact():
    facts = ["Conv2DTranspose 64, 3×3, stride 2, gelu_approximate", "?×64×64×64", "37 k params"]
    (item,) = shortened(Diagram([Item("a", "scope", notes=(" · ".join(facts),))], [])).items
    assert len(item.notes) == 2 and " · ".join(item.notes).split(" · ") == facts

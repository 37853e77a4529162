"""Carried structures keep their keys, and similar values share one box."""

import collections

import pytest
import tensorflow as tf

from tests import real_models, stories
from tests.pictures import levels, lines, loops, roles

VECTOR = tf.TensorSpec([3])


@pytest.mark.slow
def test_a_cache_for_each_block_is_one_box_and_the_blocks_are_not_a_loop():
    (loop,) = loops(*real_models.generate())
    assert {f"cache.block_{number}" for number in range(6)} <= set(roles(loop))
    assert [line for line in lines(loop, "") if "cache" in line] == [
        *("cache × 6 2×8×32", "next cache × 6 2×8×32"),
    ]
    assert loop.runs == [] and any("block × 6" in line for line in lines(loop, ""))


def test_fields_of_one_type_keep_a_box_each():
    body = collections.namedtuple("Body", "place speed force")

    def move(x):
        def step(state):
            return [body(state.place + state.speed, state.speed + state.force, -state.place)]

        return tf.while_loop(lambda state: state.place[0] < 9, step, [body(x, x, x)])

    (loop,) = loops(move, VECTOR)
    assert lines(loop)[:3] == [f"state.{field} [3]" for field in body._fields]


def test_nested_outputs_keep_their_keys():
    main = levels(lambda x: {"past": [x + 1, x + 2], "more": {"h": -x}}, VECTOR)[0]
    assert [line.split()[0] for line in lines(main)[-3:]] == ["more.h", "past[0]", "past[1]"]


def test_the_item_of_a_for_statement_has_its_name_in_a_condition():
    def count(xs):
        total = 0
        for x in xs:
            if x < 0:
                total += 1
        return total

    assert "x < 0" in [subgraph.caption for subgraph in levels(count, tf.TensorSpec([None]))]


def test_loops_in_loops_are_counted():
    assert levels(stories.nested_control_flow())[0].loops == 2

"""Hooks can be removed in any order, and leave TensorFlow as it was."""

import itertools
import traceback

import pytest
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

import graphlens
from graphlens.tf_internal import calls, hooks


def add_three_hooks(owner, seen):
    def around(method, instance, x):
        seen.append("around")
        return method(instance, x)

    return {
        "before": hooks.before(owner, "invert", lambda *_: seen.append("before")),
        "around": hooks.around(owner, "invert", around),
        "after": hooks.after(owner, "invert", lambda *_: seen.append("after")),
    }


@pytest.fixture
def base():
    class Base:
        def invert(self, x):
            return 1 / x

    return Base


@pytest.mark.parametrize("is_inherited", [False, True])
def test_hooks_are_removed_in_any_order(base, is_inherited):
    owner = type("Child", (base,), {}) if is_inherited else base
    members, seen = dict(vars(owner)), []
    for order in itertools.permutations(["before", "around", "after"]):
        undos = add_three_hooks(owner, seen)
        for number, name in enumerate(order):
            undos[name]()
            undos[name]()
            seen.clear()
            assert owner().invert(2) == 0.5
            assert sorted(seen) == sorted(order[number + 1 :])
        assert vars(owner) == members


def test_a_hook_under_another_tools_wrapper_stops_and_leaves_that_wrapper(base):
    seen = []
    undo = hooks.together(*add_three_hooks(base, seen).values())
    ours = base.invert
    base.invert = lambda self, x: -ours(self, x)
    undo()
    assert (base().invert(2), seen) == (-0.5, [])


def test_a_listener_adds_no_frame_to_a_traceback(base):
    first = hooks.before(base, "invert", lambda *_: None)
    undo = hooks.together(first, hooks.after(base, "invert", lambda *_: None))
    with pytest.raises(ZeroDivisionError) as caught:
        base().invert(0)
    undo()
    assert [each.name for each in traceback.extract_tb(caught.tb)][1:] == ["invert"]


def test_a_recording_may_end_before_a_hook_that_began_after_it():
    def hooked():
        return ConcreteFunction._call_flat, tf.GradientTape.gradient

    original = hooked()
    recording, hook = graphlens.watch(), calls.intercepting(lambda _f, _x, _c, call: call() + 1)
    recording.__enter__()
    hook.__enter__()
    recording.__exit__(None, None, None)
    assert tf.function(lambda x: 2 * x)(tf.ones(())) == 3
    hook.__exit__(None, None, None)
    assert hooked() == original


def test_each_listener_is_told_of_an_eager_call():
    seen = []
    undo = hooks.together(*(hooks.on_eager_call(lambda n=n: seen.append(n)) for n in (1, 2)))
    tf.config.run_functions_eagerly(True)
    try:
        assert tf.function(tf.executing_eagerly)()
    finally:
        tf.config.run_functions_eagerly(False)
        undo()
    assert set(seen) == {1, 2}

"""`diff` says "Same graph" only of graphs that compute the same."""

import copy
import random

import numpy as np
import pytest
import tensorflow as tf

import graphlens

VECTOR = tf.TensorSpec([3])


def diff(before, after, count=2):
    return graphlens.diff(*(graphlens.trace(each, *[VECTOR] * count) for each in (before, after)))


def test_swapped_outputs_differ():
    found = diff(lambda a, b: (a + b, a * b), lambda a, b: (a + b, a * b)[::-1])
    assert "output 0 comes from another op" in repr(found) and "Same" not in found.summary


def test_outputs_under_other_keys_differ():
    assert diff(lambda a, b: {"sum": a + b}, lambda a, b: {"total": a + b})
    assert not diff(lambda a, b: {"x": -a, "y": -b}, lambda a, b: {"y": -b, "x": -a})


def test_swapped_parameters_differ_and_renamed_ones_do_not():
    assert "argument: 1 -> 0" in repr(diff(lambda a, b: a - b, lambda b, a: a - b))
    assert not diff(lambda a, b: a - b, lambda x, y: x - y)


def test_swapped_variables_differ_whatever_they_are_called(tmp_path):
    def subtract(first, second):
        return lambda: first - second

    one, other = tf.Variable(1.0, name="same"), tf.Variable(2.0, name="same")
    assert diff(subtract(one, other), subtract(other, one), count=0)
    assert not diff(subtract(one, other), subtract(one, other), count=0)

    for name, order in (("a", 1), ("b", -1)):
        module = tf.Module()
        module.v, module.w = tf.Variable(1.0), tf.Variable(2.0)
        module.f = tf.function(subtract(*(module.v, module.w)[::order]), input_signature=[])
        tf.saved_model.save(module, str(tmp_path / name))
    assert graphlens.diff(tmp_path / "a", tmp_path / "b")


def test_a_read_that_moves_past_an_assignment_differs():
    total = tf.Variable(0.0)

    def read_first():
        value = total.read_value()
        total.assign_add(1.0, read_value=False)
        return value

    def read_last():
        total.assign_add(1.0, read_value=False)
        return total.read_value()

    assert "runs after other ops" in repr(diff(read_first, read_last, count=0))


def test_a_branch_fewer_differs():
    def choose(count):
        branches = [tf.sin, tf.cos, tf.tanh][:count]
        return lambda a, b: tf.switch_case(
            tf.cast(b[0], tf.int32), [lambda each=each: each(a) for each in branches]
        )

    assert diff(choose(3), choose(2)) and diff(choose(2), choose(3))


def test_graph_defs_whose_outputs_swap_names_differ():
    def build(names):
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [3])
            tf.sin(x, names[0]), tf.cos(x, names[1])
        return graph.as_graph_def()

    assert graphlens.diff(build("ab"), build("ba")) and not graphlens.diff(build("ab"), build("ab"))


def test_the_sentence_says_what_was_not_compared():
    weight, table = tf.Variable(1.0), tf.random.normal([500, 3])

    def function(a, b):
        return tf.grad_pass_through(tf.round)(a * weight) + table

    summary = diff(function, function).summary
    assert all(part in summary for part in ("weights", "captured tensors", "custom gradients"))
    assert diff(tf.add, tf.add).summary == "Same graph."


def test_the_header_gives_outputs_and_a_loop_names_the_shape_that_changed():
    def recur(x):
        h = tf.zeros([2])
        for t in tf.range(3):
            h = tf.tanh(h + tf.reduce_sum(x[t]))
        return {"state": h}

    found = graphlens.diff(*(graphlens.trace(recur, tf.TensorSpec([3, n])) for n in (4, 5)))
    assert "-> state: float32[2]" in repr(found).splitlines()[0]
    assert "x: float32[3, 4] -> float32[3, 5]" in repr(graphlens.show(found))


# A random program is nested lists, so that one place in it can be changed.
BINARY = [tf.add, tf.subtract, tf.multiply, lambda a, b: tf.sin(a) - b]
VALUES = 3


def random_order(choose):
    return choose.sample(range(VALUES), VALUES)


def random_steps(choose, depth):
    steps = []
    for _ in range(choose.randint(2, 3)):
        kind = choose.choice(["op", "op", "read", "assign"] + ["while", "if", "call"] * depth)
        bodies = [
            [random_steps(choose, depth - 1), random_order(choose)]
            for _ in range({"while": 1, "if": 2, "call": 1}.get(kind, 0))
        ]
        steps.append([kind, random_order(choose), choose.randrange(4), bodies])
    return steps


def change_one_place(choose, program):
    places = []

    def collect(steps, order):
        places.extend([steps, order])
        for step in steps:
            places.extend([step, step[1], *[step[3]] * (len(step[3]) > 1)])
            for body in step[3]:
                collect(*body)

    collect(*program["body"])
    place = choose.choice([*places, program["arguments"], program["variables"]])
    if isinstance(place[0], str):
        place[2] = (place[2] + 1) % 4
    else:
        first = choose.randrange(len(place) - 1)
        place[first : first + 2] = place[first + 1], place[first]


def traced(program, variables):
    def run(steps, order, values):
        values = list(values)
        for kind, (a, b, c), number, bodies in steps:
            variable = variables[program["variables"][number % 2]]
            inner = [lambda *given, body=body: run(*body, given) for body in bodies]
            if kind == "op":
                values[c] = BINARY[number](values[a], values[b])
            elif kind == "read":
                values[c] = values[a] * variable
            elif kind == "assign":
                variable.assign_add(values[a], read_value=False)
            elif kind == "while":
                values = tf.while_loop(lambda *_: True, inner[0], values, maximum_iterations=2)
            elif kind == "if":
                branches = [lambda each=each, given=values: each(*given) for each in inner]
                values = tf.cond(values[a][0] > values[b][0], *branches)
            else:
                values = tf.function(inner[0], autograph=False)(*values)
        return [values[index] for index in order]

    def function(x, y, z):
        return run(*program["body"], [(x, y, z)[index] for index in program["arguments"]])

    return tf.function(function, autograph=False).get_concrete_function(*[VECTOR] * VALUES)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_change_in_one_place_that_changes_results_is_a_difference(seed):
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    variables = [tf.Variable(tf.zeros(3)) for _ in range(2)]
    inputs = numbers.normal(size=(VALUES, 3)).astype("float32")

    def results(function):
        for start, variable in enumerate(variables, 1):
            variable.assign(tf.fill([3], start / 3))
        return np.stack([*function(*map(tf.constant, inputs)), *variables])

    differing = 0
    for _ in range(3):
        body = [random_steps(choose, 2), random_order(choose)]
        body[0] += [["read", [0, 1, 0], 0, []], ["read", [1, 0, 1], 1, []]]
        program = {"body": body, "arguments": random_order(choose), "variables": [0, 1]}
        original = traced(program, variables)
        expected = results(original)
        assert not graphlens.diff(original, traced(program, variables))
        for _ in range(5):
            changed = copy.deepcopy(program)
            change_one_place(choose, changed)
            other = traced(changed, variables)
            if not np.allclose(expected, results(other)):
                differing += 1
                found = graphlens.diff(original, other)
                assert found and "Same" not in found.summary, (program, changed)
    assert differing >= 5

"""Seeded random nests of loops, branches, calls and name scopes."""

import random

import tensorflow as tf


def random_nest(seed):
    """A concrete function. Odd seeds also differentiate the nest."""
    choose = random.Random(seed)
    weight = tf.Variable(tf.eye(3), name="weight")
    steps = tf.Variable(0, name="steps")

    def plan(depth):
        kinds = ["op", "op", "weight", "dead", "effect"]
        kinds += ["while", "while", "if", "if", "case", "call", "scope"] if depth else []
        picked = [choose.choice(kinds) for _ in range(choose.randint(1, 3))]
        parts = {"while": 1, "if": 2, "case": 3, "call": 1, "scope": 1}
        return [
            (kind, choose.randrange(3), [plan(depth - 1) for _ in range(parts.get(kind, 0))])
            for kind in picked
        ]

    def build(steps_planned, a, b):
        for kind, variant, inner in steps_planned:
            a, b = apply(kind, variant, inner, a, b)
        return a, b

    def apply(kind, variant, inner, a, b):
        branches = [lambda each=each: build(each, a, b) for each in inner]
        if kind == "op":
            return [(tf.tanh(a), b), (b, a * b), (a + 1.0, a)][variant]
        if kind == "weight":
            return a @ weight, b
        if kind == "dead":
            tf.exp(a)
        elif kind == "effect":
            steps.assign_add(1)
        elif kind == "while":
            return tf.while_loop(
                lambda i, *_: i < 2,
                lambda i, a, b: (i + 1, *build(inner[0], a, b)),
                (0, a, b),
                maximum_iterations=5 if variant else None,
            )[1:]
        elif kind == "if":
            return tf.cond(tf.reduce_sum(a) > 0, *branches)
        elif kind == "case":
            return tf.switch_case(tf.cast(a[0, 0], tf.int32), branches)
        elif kind == "call":
            called = tf.function(lambda a, b: build(inner[0], a, b), autograph=False)
            return called(*called(a, b)) if variant else called(a, b)
        elif kind == "scope":
            with tf.name_scope("block"):
                return branches[0]()
        return a, b

    planned = [("while", 0, [plan(2)]), *plan(2)]
    choose.shuffle(planned)

    @tf.function(autograph=False)
    def nest(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            a, b = build(planned, x, x * 2)
        return (a, b, tape.gradient([a, b], x)) if seed % 2 else (a, b)

    concrete = nest.get_concrete_function(tf.TensorSpec([2, 3]))
    concrete.keep_alive = weight, steps
    return concrete

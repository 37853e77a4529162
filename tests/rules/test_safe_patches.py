"""Patches generated functions from a few small calls, and compares them on other inputs."""

import ast
import random

import numpy as np
import pytest
import tensorflow as tf

from tests.patching import Run, program

DTYPES = ["float16", "float32", "float64", "int32", "int64"]
NUMBERS = [0, -1, -37, 70_000, 2**31 + 5, -(2**33), 10**12]
# Names that once changed a patch, or that a patch may use for its own variables.
OTHER_NAMES = ["log", "logger", "rng", "sample", "shuffle", "self", "step", "_", "time", "größe"]
OWN_NAMES = ["function", "helper", "x", "n", "value", "result", "k", "i", "out"]


def arithmetic(choose, name, is_whole, depth=2):
    if not depth:
        return name
    inner = arithmetic(choose, name, is_whole, depth - choose.randint(1, depth))
    small = choose.choice([2, 3, 7])
    forms = [
        f"({inner} + {small})",
        f"({small} - {inner})",
        f"({inner} * {choose.choice([small, 4_000_000])})",
        f"({inner} % {small})",
        f"({inner} // {small})",
        f"max({small}, {inner})",
        f"min({inner}, {small})",
        f"abs({inner})",
        f"({inner} if {name} > {small} else {small})",
    ]
    fractions = [
        f"({inner} / 100_000)",
        f"({inner} * 0.1)",
        f"({inner} * {name})",
        f"(1 / (1 + abs({inner})))",
        f"0.9 ** ({name} % 50)",
        f"({inner} / max(1, {name}))",
    ]
    return choose.choice(forms if is_whole else forms + fractions * 2)


def generated(seed):
    choose = random.Random(seed)
    dtype = choose.choice(DTYPES)
    value, helped = (arithmetic(choose, "n", "int" in dtype, depth) for depth in (2, 1))
    statements = [
        "result = result + helper(n)",
        "result = value * result",
        "result = tf.maximum(result, value)",
        "result = result - x.shape[0] * n",
        "result = result + tf.reduce_sum(x[: n % 3])",
        "if n % 2 == 0:\n        value += 1\n    result = result + value",
        "for k in range(1, n % 5):\n        result = result + k",
    ]
    body = "\n    ".join(choose.sample(statements, 2))
    size = choose.choice(["2", "i"])
    return dtype, program(f"""
def helper(n):
    return {helped}
@tf.function
def function(x, n):
    value = {value}
    result = x + value
    {body}
    return result
out = [function(DATA[:{size}], i) for i in range(1, 7)]
""").replace("def helper", f"DATA = tf.cast(tf.range(1, 9), tf.{dtype})\ndef helper")


def call(run, size, number):
    """Run the program's own call, as it is written after any patch, on other values."""
    written = ast.parse(run.text()).body[-1].value.elt
    written.args[0] = ast.parse(f"DATA[:{size}]", mode="eval").body
    return eval(ast.unparse(written), run.names | {"i": number}).numpy()


def verdict(run):
    return [(each.kind, each.patch is not None, each.patch_is_safe) for each in run.findings]


def renamed(text, seed):
    names = dict(zip(OWN_NAMES, random.Random(seed).sample(OTHER_NAMES, 9), strict=True))
    tree = ast.parse(text)
    for node in ast.walk(tree):
        for field in ("id", "arg", "name"):
            if getattr(node, field, None) in names:
                setattr(node, field, names[getattr(node, field)])
    return ast.unparse(tree) + "\n"


def check(seed, folder):
    """Return whether the program got a safe patch."""
    dtype, text = generated(seed)
    before = Run(folder, {"main.py": text})
    assert before.error is None and before.kinds == ["retracing"], text
    assert verdict(Run(folder, {"main.py": renamed(text, seed)})) == verdict(before), text
    if not before.finding().patch_is_safe:
        return False
    after = before.patched()
    assert (after.error, after.findings) == (None, []), after.text().decode()
    sizes = (0, 5) if "DATA[:i]" in text else (2,)
    for index, number in enumerate(NUMBERS):
        size = sizes[index % len(sizes)]
        try:
            expected = call(before, size, number)
        except (TypeError, OverflowError, ValueError):
            continue  # The original refuses it, as an int32 tensor does a larger number.
        result = call(after, size, number)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(
            result,
            expected,
            rtol=4 * np.finfo(dtype).eps if "float" in dtype else 0,
            err_msg=f"n = {number} in\n{after.text().decode()}",
        )
    return True


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_a_safe_patch_holds_for_other_inputs_and_other_names(tmp_path):
    are_safe = [check(seed, tmp_path) for seed in range(12)]
    assert sum(are_safe) >= 9


def test_tf_cast_makes_a_float32_of_a_python_float():
    assert tf.cast(0.1, tf.float64) != tf.constant(0.1, tf.float64)


def test_a_graph_divides_by_a_constant_with_its_reciprocal():
    assert tf.function(lambda n: n / 49)(tf.constant(49, tf.float64)) < 1

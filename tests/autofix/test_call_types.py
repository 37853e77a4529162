"""Tests what the source shows about the dtypes and ranks that calls pass."""

import ast

import numpy as np
import pytest
import tensorflow as tf

from graphlens.autofix import call_types
from graphlens.autofix.project import Project
from graphlens.location import Source

ALL, RANKS, IN_A_RUN = "dtype, rank, rank in a run", "rank, rank in a run", "rank in a run"
DATASET = "ds = tf.data.Dataset.from_tensor_slices(load())\n"


@pytest.mark.parametrize(
    ("calls", "fixed"),
    [
        ("for n in range(9):\n    f(tf.ones((n, 3)))\nf(tf.zeros([1, 2]) / 2)", ALL),
        ("for n in (1, 2):\n    f(np.random.rand(n, 3).astype('float32'))", ALL),
        ("def g(n):\n    return f(tf.range(n))\ng(1), g(2)", ALL),
        ("xs = [tf.ones(n) for n in range(9)]\nfor i, x in enumerate(xs):\n    f(x)", ALL),
        ("f(tf.ones(2)), f(np.ones(2))", RANKS),
        ("f(tf.constant(1)), f(tf.constant(1.0))", RANKS),
        ("x = tf.ones(9, tf.float64 if flag else tf.float32)\nf(x[:2])", RANKS),
        ("f(tf.ones(2))\nif flag:\n    f(tf.ones((2, 2)))", "dtype"),
        ("for n in range(9):\n    f(tf.ones([2] * n))", "dtype"),
        ("x = tf.ones(2)\nwhile flag:\n    f(x)\n    x = tf.stack([x, x])", "dtype"),
        ("x = load()\nx = x.reshape(-1, 4)\nfor n in range(9):\n    f(x[:n])", IN_A_RUN),
        (f"{DATASET}for x, y in ds.batch(4):\n    f(x)", IN_A_RUN),
        (f"{DATASET}for x, y in ds:\n    f(x), f(y)", ""),
        (f"{DATASET}for x in ds:\n    f(x)\nfor x in ds.batch(2):\n    f(x)", ""),
        ("xs = load()\nfor x in xs:\n    f(x)", ""),
        ("xs = [tf.ones(1)]\nxs.append(load())\nfor x in xs:\n    f(x)", ""),
        ("def g():\n    x = load()\n    f(x)\ng(), g()", ""),
        ("f(tf.ones(2))\nlist(map(f, load()))", ""),
    ],
)
def test_what_the_source_fixes(calls, fixed, tmp_path):
    first, path = "import numpy as np, tensorflow as tf", tmp_path / "main.py"
    path.write_text(f"{first}\n@tf.function\ndef f(value): pass\n{calls}\n")
    project = Project()
    code = project.code(Source(file=str(path), line=1, text=first))
    function = next(each for each in code.tree.body if isinstance(each, ast.FunctionDef))
    found = (
        e for e in ALL.split(", ") if call_types.are_fixed(project, code, function, ["value"], e)
    )
    assert ", ".join(found) == fixed


def test_the_ops_that_count_as_taking_any_rank_do():
    names = "reduce_sum reduce_mean reduce_max abs square sqrt tanh transpose argmax cumsum norm"

    def ops(x):
        found = [getattr(tf, name)(x) for name in names.split()]
        found += tf.nn.softmax(x), tf.matmul(x, tf.eye(2)), tf.gather(x, [0], axis=-1)
        found += tf.stack([x, x], 1), tf.add_n([x, x])
        found += tf.concat([x, x], -1), tf.expand_dims(x, -1), tf.where(x > 1, x, 0), x[:, -1]
        return [
            *found,
            tf.norm(x, axis=-1),
            tf.clip_by_value(x, 1, 2),
            tf.ones_like(x) * float(len(x)),
        ]

    graph = tf.function(ops, input_signature=[tf.TensorSpec(None)])
    for shape in (3, 2), (2, 3, 2):
        x = tf.reshape(tf.range(np.prod(shape), dtype=tf.float32), shape)
        for got, expected in zip(graph(x), ops(x), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-6)

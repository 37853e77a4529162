"""Whatever TensorFlow tells apart is named, and nothing else is. Checked against TensorFlow."""

import collections
import dataclasses
import enum
import random

import pytest
import tensorflow as tf

import graphlens

Pair = collections.namedtuple("Pair", "first second")
Colour = enum.Enum("Colour", "RED GREEN BLUE")


class Tagged(tf.experimental.ExtensionType):
    values: tf.Tensor
    tag: str


@dataclasses.dataclass(frozen=True)
class Options:
    rate: float


@dataclasses.dataclass
class Masked:
    flag: bool
    values: tf.Tensor

    def __tf_flatten__(self):
        return (self.flag,), (self.values,)

    @classmethod
    def __tf_unflatten__(cls, metadata, components):
        return cls(*metadata, *components)


class Opaque:
    """Has objects with equal hashes and different trace types."""

    def __init__(self, secret):
        self.secret = secret

    def __tf_tracing_type__(self, context):
        return OpaqueType(self)


class OpaqueType(tf.types.experimental.TraceType):
    def __init__(self, value):
        self.value = value

    def is_subtype_of(self, other):
        return self == other

    def most_specific_common_supertype(self, others):
        return None

    def placeholder_value(self, context):
        return self.value

    def __eq__(self, other):
        return isinstance(other, OpaqueType) and self.value.secret == other.value.secret

    def __hash__(self):
        return 0


def makers(choose):
    variables = [tf.Variable(1.0), tf.Variable(2.0), tf.Variable([1.0], trainable=False)]
    kept = [Options(0.1), Options(0.1), Options(0.2), tf.TensorShape([1]), tf.TensorShape([2])]

    def tensor():
        return tf.ones(choose.choice([[], [1], [2]]), choose.choice(["int32", "float32"]))

    def key():
        return choose.choice([*Colour, (1, 2), (1, 3), 1, 1.0, "1", *(v.ref() for v in variables)])

    def dataset():
        element = choose.choice([{"a": tensor()}, {"b": tensor()}, (tensor(),), Pair(1, tensor())])
        return tf.data.Dataset.from_tensors(element)

    leaves = [
        tensor,
        lambda: choose.choice([-1, -2, 1, True, 2.5, float("nan"), "a", b"a", None, *Colour]),
        lambda: choose.choice([*kept, tf.float32, tf.int32, *variables]),
        lambda: Tagged(tensor(), choose.choice("ab")),
        lambda: Masked(choose.random() < 0.5, tensor()),
        lambda: tf.ragged.constant(
            choose.choice([[[1]], [[1], [2]], [[[1]]]]),
            row_splits_dtype=choose.choice([tf.int32, tf.int64]),
        ),
        lambda: tf.sparse.eye(choose.choice([1, 2])),
        dataset,
    ]

    def leaf():
        return choose.choice(leaves)()

    return [
        *leaves,
        lambda: {key(): tensor()},
        lambda: [choose.choice(variables) for _ in range(2)],
        lambda: choose.choice([list, tuple])(leaf() for _ in range(choose.randrange(3))),
        lambda: Pair(leaf(), 1),
    ]


@pytest.mark.parametrize("seed", range(12))
def test_each_retrace_has_a_named_difference(seed):
    choose = random.Random(seed)
    every = makers(choose)
    runs = []
    function = tf.function(lambda x: runs.append(1), autograph=False)
    with graphlens.watch() as recording:
        for _ in range(30):
            function(choose.choice([every[seed]] * 3 + [choose.choice(every)])())
    (site,) = [each for each in recording.sites if each.function == "<lambda>"]
    assert site.traces == len(runs) > 1 and "context" not in site.causes
    for trace in site.history[1:]:
        assert trace.differences
        for text in trace.differences:
            assert not any(words in text for words in ("unknown", "another kind", "identity")), text


@pytest.mark.parametrize(
    ("first", "second", "cause", "text"),
    [
        (lambda: Tagged(1.0, "a"), lambda: Tagged(1.0, "b"), "python_value", "x.tag: 'a' -> 'b'"),
        (lambda: tf.float32, lambda: tf.int32, "python_value", "x: tf.float32 -> tf.int32"),
        (
            lambda: Options(1),
            lambda: Options(2),
            "python_value",
            "x: Options(rate=1) -> Options(rate=2)",
        ),
        (
            lambda: {Colour.RED: 1},
            lambda: {Colour.BLUE: 1},
            "structure",
            "x: keys {Colour.RED} -> {Colour.BLUE}",
        ),
        (
            lambda: Masked(True, tf.ones(1)),
            lambda: Masked(True, tf.ones(2)),
            "shape",
            "x[0]: shape (1,) -> (2,)",
        ),
        (lambda: Opaque(1), lambda: Opaque(2), "structure", "for a reason that is unknown"),
        (
            lambda: tf.TensorShape([1]),
            lambda: tf.TensorShape([1]),
            "python_value",
            "has been deleted",
        ),
    ],
)
def test_the_words_for_a_difference(first, second, cause, text):
    function = tf.function(lambda x: tf.constant(1))
    with graphlens.watch() as recording:
        for make in (first, second):
            function(make())
    trace = recording.sites[0].history[1]
    assert trace.cause == cause and text in trace.differences[0]


def test_the_validation_step_of_fit_is_a_first_trace():
    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = tf.ones((2, 1)), tf.ones((2, 1))
    with graphlens.watch() as recording:
        model.fit(*data, validation_data=data, verbose=0)
    causes = next(each.causes for each in recording.sites if each.function == "one_step_on_data")
    assert causes["first"] == 2 and "new_function" not in causes

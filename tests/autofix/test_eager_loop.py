"""Finds slow eager code, and patches only what gives the same results in a graph."""

import sys
import textwrap

import pytest
import tensorflow as tf

import graphlens
from graphlens.autofix.check.verdicts import Status
from graphlens.rules.eager_loop import shares
from tests.autofix.fixing import Fixing

pytestmark = pytest.mark.slow

MODEL = """
layers = keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)
model = keras.Sequential([keras.Input((2,)), *layers])
optimizer = keras.optimizers.SGD(0.05)
xs = np.random.default_rng(0).normal(size=(16, 4, 2))
ys = xs.sum(-1, keepdims=True)
"""
UPDATE = "optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))"


@pytest.fixture(autouse=True)
def short_runs_count(monkeypatch):
    """Let the counts decide, so that the programs can be short."""
    monkeypatch.setattr(shares.Shares, "is_slow", lambda _, share, __: share.ops.count > 300)


def run(folder, text, library="keras"):
    text = textwrap.dedent(text)
    return Fixing(folder, MODEL * ("model" in text) + text, True, library)


STEP = f"""
def step(x, y):
    '''Train on one batch.'''
    weights = model.trainable_weights
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
    {UPDATE}
    return loss
out = []
for x, y in zip(xs, ys):
    out.append(step(x, y))  # finding
"""
FORGOTTEN = """
model.compile(optimizer, "mse", run_eagerly=True)
out = model.fit(xs.reshape(-1, 2), ys.reshape(-1, 1), 4, shuffle=False, verbose=0)  # finding
out = out.history["loss"]
"""
SAFE = {
    "float64 arrays": (STEP, "keras", "y = tf.cast(y, tf.float32)"),
    "tf_keras": (STEP, "tf_keras", "@tf.function\ndef step"),
    "a method in a loop with NumPy": (
        f"""
        class Agent:
            def __init__(self, net):
                self.net, self.rate, self.losses = net, 0.5, []
            def learn(self, x, y):
                x, weights = tf.convert_to_tensor(x, dtype=tf.float32), self.net.trainable_weights
                with tf.GradientTape() as tape:
                    loss = self.rate * keras.losses.MeanSquaredError()(y, self.net(x))
                {UPDATE}
                return loss
            def episode(self):
                pick = np.random.randint(16)
                self.losses.append(float(self.learn(xs[pick], y=ys[pick])))  # finding
        agent = Agent(model)
        for _ in range(16):
            agent.episode()
        out = agent.losses
        """,
        "keras",
        "    @tf.function\n    def learn",
    ),
    "a closure, the outer of two": (
        """
        def solve(rate):
            def pull(x):
                for _ in range(10):
                    x = x - rate * tf.tanh(x)
                return x
            def both(state):
                return {key: pull(value) for key, value in state.items()}
            state = {"a": tf.ones(2), "b": tf.ones(3)}
            while len(steps) < 14:
                steps.append(state := both(state))  # finding
            return state
        steps = []
        out = solve(0.01)
        """,
        "keras",
        "    @tf.function\n    def both",
    ),
    "own layers and changing sizes": (
        """
        class Scale(keras.layers.Layer):
            def call(self, x):
                return tf.sin(x) * 2
        blocks = [Scale() for _ in range(12)]
        def score(x):
            for block in blocks:
                x = block(x)
            return tf.reduce_mean(x)
        out = [score(tf.ones((n, 2)) * n) for n in range(1, 20)]  # finding
        """,
        "keras",
        "@tf.function(reduce_retracing=True)\ndef score",
    ),
    "run_eagerly": (FORGOTTEN, "keras", "run_eagerly=False"),
    "run_eagerly in tf_keras": (FORGOTTEN, "tf_keras", "run_eagerly=False"),
    "run_functions_eagerly": (
        "tf.config.run_functions_eagerly(True)\nxs, ys = xs.astype('f'), ys.astype('f')\n"
        + STEP.replace("def step", "@tf.function\ndef step").replace(
            "step(x, y))", "step(x, tf.constant(y)))"
        ),
        "keras",
        "run_functions_eagerly(False)",
    ),
    "run_functions_eagerly under train_on_batch": (
        """
        tf.config.run_functions_eagerly(True)
        model.compile(optimizer, "mse")
        out = [float(model.train_on_batch(x, y)) for x, y in zip(xs, ys)]  # finding
        """,
        "keras",
        "run_functions_eagerly(False)",
    ),
}


@pytest.mark.parametrize("name", SAFE)
def test_a_safe_patch_passes_its_check_and_keeps_the_programs_result(name, tmp_path):
    text, library, expected = SAFE[name]
    fixing = run(tmp_path, text, library)
    fixing.assert_found("eager_loop")
    (candidate,) = fixing.candidates or pytest.fail(fixing.advice)
    assert candidate.patch.is_safe, candidate.patch.why
    ((status, words),) = fixing.review().verdicts
    assert status is Status.PASSED and "results agree, a call takes" in words, words
    assert expected in fixing.assert_same_result(candidate.patch)


LOOP = """
rate, seen, table, rng = 0.1, [], np.ones(4, "f"), np.random.default_rng(0)
class State:
    count, scale = 0, 1.0
state, feed = State(), iter(range(99))
class Noisy(keras.layers.Layer):
    def call(self, x):
        return x + np.random.rand()
net, drop = keras.Sequential([Noisy()]), keras.layers.Dropout(0.5)
blocks = [drop]
def helper(x):
    return x * float(x[0])
def step(x, n):
    for _ in range(15):
        x = tf.tanh(x * rate + table) * state.scale
    {inside}
    return x
x = tf.ones(4)
for n in range(14):  # finding
    x = step(x, {argument})
    {outside}
"""


def loop(inside="pass", outside="pass", argument="0"):
    return LOOP.format(inside=inside, outside=outside, argument=argument)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (loop("x += rng.normal()"), "`rng.normal()`"),
        (loop("x = net(x)"), "`np.random.rand()`"),
        (loop("x = x * x.numpy()[0]"), "needs the values"),
        (loop("x = helper(x)"), "`float(x[0])`"),
        (loop("x = x * np.mean(x)"), "needs the values"),
        (loop("x = x * table[tf.argmax(x)]"), "needs the values"),
        (loop("seen.append(x)"), "`seen.append(x)`"),
        (loop("state.count += 1"), "only once"),
        (loop("state.last = x"), "only once"),
        (loop("x += next(feed)"), "`next(feed)`"),
        (loop("if n > 1000: print(x)"), "`print(x)`"),
        (loop("x = x * tf.Variable(1.0)"), "new layer or variable"),
        (loop("x = x * n", argument="n"), "traced again"),
        (loop(outside="rate *= 0.9"), "reads `rate`"),
        (loop(outside="state.scale = 1 / (n + 1)"), "reads `state.scale`"),
        (loop(outside="table[0] = n"), "reads `table`"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_code_that_would_differ_in_a_graph_gets_advice_only(text, reason, tmp_path):
    fixing = run(tmp_path, text)
    fixing.assert_found("eager_loop")
    assert not fixing.candidates and reason in fixing.advice, fixing.advice


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (loop(outside="if n == 500: rate = 0.01"), "can change `rate`"),
        (loop(outside="if n == 500: state.scale = 2.0"), "can change `state.scale`"),
        (loop(outside="if n == 500: setattr(state, 'SCALE'.lower(), 2)"), "`state.scale`"),
        (loop(outside="if n == 500: vars(state).update(scale=2)"), "`state.scale`"),
        (loop(outside="part = table[:2]\n    if n == 500: part *= 2"), "can change `table`"),
        (loop("x = drop(x)", "if n == 500: drop.trainable = False"), "`drop`"),
        (loop("x = blocks[0](x)", "for e in blocks: e.rate = 0.1"), "sets `rate`"),
        (loop("x += tf.random.normal([4])"), "other numbers"),
        (loop("if x[0] > 0: x = -x"), "may be a tensor"),
        (loop("if rate > 1: return 0.5"), "becomes a tensor"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_patch_that_may_change_results_is_unsafe(text, reason, tmp_path):
    (candidate,) = run(tmp_path, text).candidates
    assert not candidate.patch.is_safe and reason in candidate.patch.why, candidate.patch.why


def test_run_eagerly_stays_where_a_metric_needs_numpy(tmp_path):
    metric = "def worst(y, p):\n    return np.abs(y.numpy() - p.numpy()).max()\n"
    fixing = run(tmp_path, metric + FORGOTTEN.replace('"mse"', '"mse", metrics=[worst]'))
    fixing.assert_found("eager_loop")
    assert not fixing.candidates and "`y.numpy()`" in fixing.advice, fixing.advice


def test_the_count_of_ops_is_nearly_right_and_the_hooks_are_removed(tmp_path):
    fixing = run(tmp_path, "x = tf.ones(2)\nfor _ in range(3000):  # finding\n    x = tf.sin(x)")
    fixing.assert_found("eager_loop")
    count = int(fixing.findings[0].message.split("about ")[1].split()[0].replace(",", ""))
    assert 2700 <= count <= 3300 and sys.getprofile() is None


def test_the_users_own_profiler_keeps_its_place():
    def step(x):
        for _ in range(20):
            x = tf.sin(x)
        return x

    def own(*_):
        pass

    with graphlens.watch(profile=True):
        sys.setprofile(own)
        for _ in range(5):
            step(tf.ones(2))
    kept, _ = sys.getprofile(), sys.setprofile(None)
    assert kept is own


@pytest.mark.parametrize(
    ("work", "size"), [("sum(range(600_000))", 2), ("m @ m", 700)], ids=["python", "one large op"]
)
def test_small_ops_beside_real_work_are_no_finding(work, size, tmp_path, monkeypatch):
    monkeypatch.undo()
    text = f"""
        m, x = tf.ones(({size}, {size})), tf.ones(2)
        def step(x):
            {work}
            for _ in range(20):
                x = tf.sin(x)
            return x
        for _ in range(60):
            x = step(x)
    """
    # On a busy machine the ops can really take long, while their thread waits for a core.
    assert any(run(tmp_path, text).findings == [] for _ in range(3))

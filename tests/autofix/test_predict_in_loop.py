"""Finds Keras's methods for data sets where they get a batch or two, and patches them."""

import ast
import textwrap

import pytest

from graphlens.autofix.check.verdicts import Status
from graphlens.autofix.context import FixContext
from graphlens.location import Source
from graphlens.rules.predict_in_loop import call_stats, calls, independence, patching
from graphlens.source.patch import NoPatch
from tests.autofix.fixing import Fixing

MODEL = """
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "tanh")])
model.compile("sgd", "mse")
rows = np.random.default_rng(0).normal(size=(400, 2))
"""


@pytest.fixture(autouse=True)
def short_loops_count(monkeypatch):
    for module in (calls, call_stats):
        monkeypatch.setattr(module, "ENOUGH_CALLS", 5)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_an_agents_three_calls_are_patched_together_and_keep_its_result(library, tmp_path):
    text = """
        class Agent:
            def __init__(self):
                self.net = model
            def step(self, state):
                target = self.net.predict(state, verbose=0)  # finding
                self.net.fit(state[:1], target + 1, epochs=1, verbose=0)  # finding
                return target, self.net.evaluate(state, target, 32, 0)  # finding
        agent, out = Agent(), [rows[:1]]
        for _ in range(5):
            out = agent.step(out[0])
    """
    fixing = Fixing(tmp_path, MODEL + textwrap.dedent(text), library=library)
    fixing.assert_found("predict_in_loop")
    first = fixing.findings[0]
    at_line = [each for each in fixing.session.sites if each.where.source == first.source]
    helpers = sum(each.traces for each in at_line if each.where.is_helper)
    assert "5 times on 1 row" in first.message and f"made {helpers} traces" in first.message
    assert "batched" not in fixing.advice
    net, row = fixing.names["model"], fixing.names["rows"][:1]
    if net.test_on_batch(row, row + 9) != net.test_on_batch(row, row + 9):
        assert len(fixing.candidates) == 1 and fixing.advice.count("`reset_metrics()`") == 2
        return
    review = fixing.review()
    assert review.combined.is_safe and len(review.chosen) == 3, review.verdicts
    assert all(e.status is Status.PASSED and "a call takes" in e.words for e in review.verdicts)
    assert "self.net.train_on_batch(state[:1], target + 1)" in fixing.assert_same_result(
        review.combined
    )


@pytest.mark.slow
def test_a_data_set_is_no_small_call_even_in_one_batch(tmp_path):
    text = """
        for _ in range(5):
            model.predict(rows[:100], verbose=0)
            model.predict(rows, batch_size=400, verbose=0)
    """
    assert Fixing(tmp_path, MODEL + textwrap.dedent(text)).findings == []


def parsed_call(folder, text, verb="predict", **facts):
    """Return the arguments for the call that the marked line makes."""
    path = folder / "main.py"
    path.write_text(
        f"import numpy as np; m = env = seen = out = learn = x = 0\n{textwrap.dedent(text)}\n"
    )
    lines = path.read_text().splitlines()
    places = {
        mark: Source(str(path), number, line.strip())
        for number, line in enumerate(lines, 1)
        for mark in (f".{verb}(", "# caller")
        if mark in line
    }
    ctx, source = FixContext((), {}), places[f".{verb}("]
    found = ctx.project.code(source).all(ast.Call)
    (call,) = [each for each in found if getattr(each.func, "attr", "") == verb]
    facts = {"rows": {1}, "caller": places.get("# caller"), **facts}
    return ctx, source, call_stats.CallStats(verb, 0, 0, expressions={0: ast.dump(call)}, **facts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("out = [m.predict(r[None])[0] for r in rows]", True),
        ("for r in rows:\n    x = np.array([r])\n    out.append(m.predict(x).argmax())", True),
        ("for i in range(9):\n    out[i] = m.predict(rows[i].reshape(1, -1))", True),
        ("def f(r):\n    return m.predict(r[None])\nfor r in rows:\n    f(r)  # caller", True),
        ("def f(r):\n    return m.predict(r)\nfor _ in rows:\n    s = f(s)  # caller", False),
        ("for _ in range(9):\n    x = m.predict(x)", False),
        ("for r in rows:\n    y = m.predict(x + r)\n    x = y", False),
        ("for r in rows:\n    x = y + r\n    y = m.predict(x)", False),
        ("for r in rows:\n    x = np.roll(x, 1)\n    x[-1] = m.predict(x)", False),
        ("for r in rows:\n    seen.append(m.predict(np.array(seen[-3:])))", False),
        ("for r in rows:\n    env.push(m.predict(env.state))", False),
        ("for r in rows:\n    y = m.predict(r)\n    m.fit(r, y)", False),
        ("for r in rows:\n    y = m.predict(r)\n    learn(y)", False),
        ("while True:\n    m.predict(x)", False),
    ],
)
def test_one_batched_call_is_advised_only_for_independent_calls(text, expected, tmp_path):
    ctx, source, facts = parsed_call(tmp_path, text)
    found = patching.calls_at(ctx, source, facts)
    assert independence.holds(ctx, *found, facts.caller) is expected


@pytest.mark.parametrize(
    ("text", "facts", "expected"),
    [
        ("m.predict((x), 8, verbose=(0),)", {}, "m.predict_on_batch((x),)"),
        ("m.predict(verbose=0, x=[a, b])", {}, "m.predict_on_batch(x=[a, b])"),
        ("m.predict(\n    x,\n    verbose=0,\n)", {}, "m.predict_on_batch(\n    x,\n)"),
        ("m.predict(x)", {"rows": {8}, "has_own_code": True}, "unsafe"),
        ("m.predict(x, callbacks=[c])", {}, "none"),
        ("m.predict(x, **options)", {}, "none"),
        ("m.predict(x)", {"rows": {None}}, "none"),
        ("m.fit(x, y, batch_size=len(x))", {"rows": {1, 9}}, "m.train_on_batch(x, y)"),
        ("m.fit(x, y)", {"rows": {1, 9}}, "unsafe"),
        ("m.fit(x, y)", {"rows": {9}}, "unsafe"),
        ("m.fit(x, y)", {"rows": {1}}, "unsafe"),
        ("m.fit(x[i : i + n], y)", {"rows": {1}}, "unsafe"),
        ("m.fit(x.reshape(-1, 1), y)", {"rows": {1}}, "unsafe"),
        *(
            (f"m.fit({one_row}, y)", {"rows": {1}}, f"m.train_on_batch({one_row}, y)")
            for one_row in ("x[None]", "x[i : i + 1]", "np.array([x])", "np.reshape(x, [1, 4])")
        ),
        ("m.fit(x, y, len(x))", {"rows": {9}, "is_random": True}, "unsafe"),
        ("m.fit(x, y)", {"most_batches": 2}, "none"),
        ("m.fit(x, y, epochs=2)", {}, "none"),
        ("h = m.fit(x, y)", {}, "none"),
    ],
)
def test_the_patch_keeps_the_data_and_drops_only_what_has_no_effect(
    text, facts, expected, tmp_path
):
    verb = "fit" if ".fit(" in text else "predict"
    ctx, source, known = parsed_call(tmp_path, text, verb, **facts)
    try:
        patching.write(ctx, source, known)
    except NoPatch:
        assert expected == "none"
        return
    patch = ctx.draft.patch("")
    written = patch.changes[0][1].text.partition("\n")[2].strip()
    assert (written if patch.is_safe else "unsafe") == expected

import json

import pytest

import graphlens
from tests.fresh_python import run_python

pytestmark = pytest.mark.subprocess

NAMES = ("lstm", "v1/model", "loops.pb", "loops.pbtxt", "lstm.tflite", "lstm.json")
PROGRAM = """
    import contextlib, io, json, sys
    import graphlens
    from graphlens import cli

    printed = []
    for path in sys.argv[1:]:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert cli.main(["show", path]) == 0
        printed.append(output.getvalue().rstrip())
        with contextlib.redirect_stdout(io.StringIO()):
            assert cli.main(["info", path]) == 0
    early = graphlens.load(sys.argv[1])
    assert not [name for name in sys.modules if name.startswith(("tensorflow", "keras"))]
    import tensorflow as tf

    assert tf.function(lambda x: x + 1)(1).numpy() == 2
    loaded = tf.saved_model.load(sys.argv[1])
    assert graphlens.trace(loaded).find(type="While") and early.find(type="While")
    print(json.dumps(printed))
"""


def test_files_show_the_same_without_tensorflow_which_still_imports_afterwards(samples, tmp_path):
    paths = [samples[name] for name in NAMES]
    printed = json.loads(run_python(PROGRAM, *paths, XDG_CACHE_HOME=str(tmp_path)))
    assert printed == [repr(graphlens.show(path)).rstrip() for path in paths]


def test_a_cache_that_is_cut_short_is_written_again(samples, tmp_path):
    program = "import graphlens, sys; print(graphlens.load(sys.argv[1]).find())"
    first = run_python(program, samples["lstm"], XDG_CACHE_HOME=str(tmp_path))
    [kept] = (tmp_path / "graphlens").iterdir()
    kept.write_bytes(kept.read_bytes()[:1000])
    assert run_python(program, samples["lstm"], XDG_CACHE_HOME=str(tmp_path)) == first
    assert kept.stat().st_size > 1000

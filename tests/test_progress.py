"""The progress line, in a real terminal."""

import contextlib
import os
import sys

import pytest

from graphlens.progress import progress

pytestmark = pytest.mark.skipif(not hasattr(os, "openpty"), reason="It needs a terminal.")


@pytest.fixture
def terminal():
    """Gives a stream that is a terminal of 80 columns, and a function that reads what it got."""
    screen, device = os.openpty()
    with open(device, "w", encoding="utf-8") as stream:
        yield stream, lambda: os.read(screen, 4096).decode()
    os.close(screen)


def test_the_line_names_the_innermost_step_while_stderr_is_silenced_and_then_goes(terminal):
    stream, read = terminal
    with contextlib.redirect_stderr(stream), progress("checking"), open(os.devnull, "w") as null:
        os.dup2(null.fileno(), stream.fileno())
        with progress("checking patch 2 of 5"):
            shown = read()
    assert shown.startswith("\rgraphlens: checking patch 2 of 5… ")
    assert "Ctrl-C cancels." in shown
    assert read().endswith("\r\x1b[K")


def test_a_long_name_stays_on_one_line_as_text_and_an_interrupt_clears_it(terminal):
    stream, read = terminal
    with (
        pytest.raises(KeyboardInterrupt),
        contextlib.redirect_stderr(stream),
        progress("reading \x1b[2J\n" + "x" * 200, is_long=True),
    ):
        shown = read()
        raise KeyboardInterrupt
    text = shown.split("\r")[1].removesuffix("\x1b[K")
    assert text.isprintable() and len(text) < 80 and text.endswith("Ctrl-C cancels.")
    assert read().endswith("\r\x1b[K")


def test_a_pipe_gets_a_line_only_for_work_that_is_known_to_be_long(capsys):
    with progress("drawing"), progress("reading big.pb", is_long=True):
        assert not sys.stderr.isatty()
    assert capsys.readouterr().err == "graphlens: reading big.pb…\n"

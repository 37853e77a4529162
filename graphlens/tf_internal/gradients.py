"""Interprets TensorFlow's frames in the stack of a gradient op. Stacks are outermost first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from graphlens.tf_internal.stacks import Frame, Stack, differentiates


def gradient_request(frames: Sequence[Frame]) -> Stack:
    """Return the frames that called `tape.gradient` or `tf.gradients`; none for a forward op."""
    start = next((i for i, frame in enumerate(frames) if differentiates(frame)), 0)
    return tuple(frames[:start])


def gradient_function_in(frames: Sequence[Frame]) -> str:
    """Return the name of the gradient function that a tape ran; "" under `tf.gradients`."""
    inside = [frame.function for frame in frames[len(gradient_request(frames)) :]]
    if inside[:1] != ["imperative_grad"]:
        return ""
    return next((name for name in inside[1:] if name != "_gradient_function"), "")


def call_arguments(frames: Iterator[FrameType]) -> list[Any]:
    """Return the real arguments of the calls that are being traced in these running frames."""
    tracing = (each for each in frames if each.f_code.co_name == "_maybe_define_function")
    return [getattr(each.f_locals.get("bound_args"), "arguments", {}) for each in tracing]


def seeds_gradient(frames: Sequence[Frame]) -> bool:
    """True if this stack made the tensor of ones from which the gradient starts."""
    inside = [frame.function for frame in frames[len(gradient_request(frames)) :]]
    if inside[:1] == ["_GradientsHelper"]:
        return inside[1:2] == ["_DefaultGradYs"]
    makers = [name for name in inside[1:] if name not in ("error_handler", "op_dispatch_handler")]
    return inside[:1] == ["imperative_grad"] and makers[:1] in (["_ones"], ["ones_like"])

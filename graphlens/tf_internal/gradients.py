"""What TensorFlow's own frames in the stack of a gradient op mean. Outermost frame first."""

from __future__ import annotations

from collections.abc import Sequence

from graphlens.tf_internal.stacks import Frame, Stack, differentiates


def gradient_request(frames: Sequence[Frame]) -> Stack:
    """The frames that called `tape.gradient` or `tf.gradients`; none for a forward op."""
    start = next((i for i, frame in enumerate(frames) if differentiates(frame)), 0)
    return tuple(frames[:start])


def gradient_function_in(frames: Sequence[Frame]) -> str:
    """The name of the gradient function that a tape was running; "" under `tf.gradients`."""
    inside = [frame.function for frame in frames[len(gradient_request(frames)) :]]
    if inside[:1] != ["imperative_grad"]:
        return ""
    return next((name for name in inside[1:] if name != "_gradient_function"), "")


def seeds_gradient(frames: Sequence[Frame]) -> bool:
    """Whether this made the ones from which the gradient starts, shaped like the loss."""
    inside = [frame.function for frame in frames[len(gradient_request(frames)) :]]
    if inside[:1] == ["_GradientsHelper"]:
        return inside[1:2] == ["_DefaultGradYs"]
    makers = [name for name in inside[1:] if name not in ("error_handler", "op_dispatch_handler")]
    return inside[:1] == ["imperative_grad"] and makers[:1] in (["_ones"], ["ones_like"])

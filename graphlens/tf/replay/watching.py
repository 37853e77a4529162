"""Runs a graph once, on copies of its variables, and reports from inside its bodies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.program import families
from graphlens.tf.replay import addresses
from graphlens.tf.replay.addresses import Address
from graphlens.tf.replay.copying import Copy, Replay
from graphlens.tf.replay.original import Library, OriginalOp
from graphlens.tf_private import copies as private

_COMPILING = ("_XlaMustCompile", "_XlaCompile", "_XlaScope")


class Watch(NamedTuple):
    """What to report each time that one body has run."""

    # From the outputs of the body's ops, by name, the tensors to pass to `receive` as arrays.
    pick: Callable[[Mapping[str, Sequence[tf.Tensor]]], Sequence[tf.Tensor]]
    receive: Callable[..., None]


def run(
    library: Library,
    watches: Mapping[Address, Watch],
    arguments: Sequence[tf.Tensor],
    is_checked: bool = True,
) -> list[str]:
    """Returns, in sentences, how the run differed from a call.

    A body reports after the bodies inside it, and before its own next step begins. Unless
    `is_checked`, a CheckNumerics lets a NaN pass.
    """
    if not tf.executing_eagerly():
        raise InputError("A graph cannot be tapped while a function is traced. Tap it eagerly.")
    inputs = [*arguments, *library.concrete.captured_inputs]
    handles = {id(tensor): tensor for tensor in inputs if tensor.dtype == tf.resource}
    copies = {k: private.copy_of_variable(h) for k, h in handles.items() if private.is_variable(h)}
    inputs = [copies[id(each)].handle if id(each) in copies else each for each in inputs]
    watcher = _Watcher(library, watches, is_checked)
    watcher.adjust(dict(library.main.attributes), ())
    graph = private.new_graph("graphlens_tap", "function", "body")
    with private.building(graph):
        copy = Copy(watcher, library.main)
        graph.inputs = copy.add_parameters(inputs, "function")
        copy.fill(graph.inputs)
        graph.outputs = [copy.outputs[name][port] for name, port in library.main.results]
    private.run(graph, inputs)
    notes = []
    if watcher.was_compiled:
        notes.append(
            "XLA cannot report values, so this ran without compilation (jit_compile). "
            "Compiled results may differ in their last digits."
        )
    if watcher.advancing and len(copies) < len(handles):
        notes.append(
            f"The graph holds {watcher.advancing}, and what that does to an iterator, a table "
            "or a queue of yours cannot be put back."
        )
    return notes


class _Watcher(Replay):
    has_gradients = False

    def __init__(
        self, library: Library, watches: Mapping[Address, Watch], is_checked: bool
    ) -> None:
        super().__init__(library, addresses.around(watches))
        self._watches = watches
        self._is_checked = is_checked
        self.was_compiled = False
        self.advancing = ""

    def make(self, copy: Copy, old: OriginalOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        node = old.node
        if node.op in families.ADVANCING:
            self.advancing = node.op
        if node.op in families.THREADED and any(
            address[:-1] == (*copy.address, node.name) for address in self.entered
        ):
            raise InputError(
                f"The {node.op} '{node.name}' runs its function on several threads at once, so "
                "its rows would have no order. Leave out num_parallel_calls to tap inside it."
            )
        if node.op.startswith("CheckNumerics") and not self._is_checked:
            unchecked = type(node)(name=node.name, op="Identity", attr={"T": node.attr["T"]})
            old = old._replace(node=unchecked)
        return copy.make_op(old, inputs)

    def adjust(self, attributes: Any, address: Address) -> None:
        if "parallel_iterations" in attributes:
            attributes["parallel_iterations"].i = 1
        for name in _COMPILING:
            if name in attributes:
                self.was_compiled |= attributes[name].b
                del attributes[name]

    def finish(self, copy: Copy) -> None:
        if copy.address not in self.entered:
            return
        depth = len(copy.address)
        inner = {
            p[depth] for p in self.entered if len(p) == depth + 2 and p[:depth] == copy.address
        }
        reports = [op for name in inner for op in copy.ops[name]]
        if watch := self._watches.get(copy.address):
            with copy.graph.control_dependencies(reports):
                reports = [private.call_back(watch.receive, watch.pick(copy.outputs))]
        if copy.address[-1:] == ("cond",):
            # A loop runs only those ops of its condition that the result waits for.
            ((name, port),) = copy.original.results
            outputs = copy.outputs[name] = list(copy.outputs[name])
            with copy.graph.control_dependencies(reports):
                outputs[port] = tf.identity(outputs[port])

"""Builds each op of a function again under its own name, and each body in a new graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.graphdef import op_types
from graphlens.instrument.replay import bodies
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.source_graph import SourceFunction, SourceLibrary, SourceOp
from graphlens.ir.constants import TensorType
from graphlens.tf_internal import graph_building as private

# Grappler and TFLite replace a function that has these by a fused kernel, which would lose edits.
_SWAPPABLE = ("api_implements", "api_preferred_device", "_implements", "_reference")
# These tie a function to its own gradient, which a copy does not share.
_PAIRED = ("forward_function_name", "backward_function_name")
_STALE = ("_class", "_output_shapes")
_GRADIENT = "_gradient_op_type"
_HANDLES = (tf.resource, tf.variant)


class Replay:
    """Controls how a program is copied. Subclasses override its hooks to tap or edit ops."""

    has_gradients = True

    def __init__(self, library: SourceLibrary, entered: Collection[Address]) -> None:
        self.library = library
        # The bodies with something to watch or change in them, at any depth.
        self.entered = entered
        # Any other function is copied only once, however often it is called.
        self.shared: dict[str, Any] = {}

    def begin(self) -> None:
        """Add ops to the new graph before the copied ones. The default adds none."""

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Create the copy of one op, and return its outputs."""
        return copy.make_op(old, inputs)

    def finish(self, copy: Copy) -> None:
        """Add ops to a function after all the copied ones. The default adds none."""

    def adjust_attributes(self, attributes: Any, address: Address) -> None:
        """Change the attributes of an entered function, or of the op that runs it."""

    def check_type(self, copy: Copy, tensor: tf.Tensor, wanted: TensorType, what: str) -> tf.Tensor:
        """Check a tensor that enters or leaves a body with fixed types, and return it."""
        return tensor

    def keeps_shapes(self, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> bool:
        """True if tensors computed from these inputs still have the shapes that were traced."""
        return True


class Copy:
    """Builds the copy of one function, for one caller, in the default graph."""

    def __init__(
        self,
        replay: Replay,
        original: SourceFunction,
        address: Address = (),
        outer: Copy | None = None,
    ) -> None:
        self.replay = replay
        self.original = original
        self.address = address
        self.outer = outer
        self.graph = tf.compat.v1.get_default_graph()
        self.outputs: dict[str, Sequence[tf.Tensor]] = {}
        # By original op, the new ops that a control edge from it must wait for.
        self.ops: dict[str, Sequence[tf.Operation]] = {}
        # By parameter, the tensor that the caller passes.
        self.fed: dict[str, tf.Tensor] = {}
        self._taken: set[str] = set()

    def add_parameters(self, fed: Sequence[tf.Tensor], kind: str) -> list[tf.Tensor]:
        """Create the parameters. `fed` is what the caller passes, or empty if that is unknown."""
        names = self.original.parameters
        self.fed = dict(zip(names, fed, strict=False))
        return [
            self._parameter(self.original.ops[name], outer, kind)
            for name, outer in zip(names, fed or [None] * len(names), strict=True)
        ]

    def fill(self, parameters: Sequence[tf.Tensor], skipped: Collection[str] = ()) -> None:
        """Copy all the function's ops, except those named in `skipped`."""
        original = self.original
        for name, tensor in zip(original.parameters, parameters, strict=True):
            self.outputs[name], self.ops[name] = [tensor], [tensor.op]
        wanted = [old for name, old in original.ops.items() if name not in skipped]
        self._taken = {op.name for op in self.graph.get_operations()}
        with self.graph.name_scope(None):
            # Ops that the user adds must not take a name that is still to come.
            for old in wanted:
                if old.node.name not in self._taken:
                    self.graph.unique_name(old.node.name)
            for old in wanted:
                self.outputs[old.node.name] = self.replay.make(self, old, self.inputs_of(old))
            self.replay.finish(self)

    def inputs_of(self, old: SourceOp) -> list[tf.Tensor]:
        """Return the copies of an original op's inputs."""
        return [self.outputs[name][port] for name, port in old.inputs]

    def controls_of(self, old: SourceOp) -> list[tf.Operation]:
        """Return the copies of an original op's control inputs."""
        return [op for name in old.controls for op in self.ops[name]]

    def chain(self) -> Iterator[Copy]:
        """Yield this copy, then that of each function around it."""
        copy: Copy | None = self
        while copy:
            yield copy
            copy = copy.outer

    def make_op(self, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy one op with its bodies, and return its outputs."""
        name = old.node.name
        if name in self.ops:
            return self.outputs[name]  # A parameter.
        node = _copy_node(old.node)
        if name in self._taken:
            node.name = self.graph.unique_name(name)
        _keep_custom_gradient(node, self)
        built = self._bodies(old, node, inputs)
        op = private.make_op(node, built.inputs, self.controls_of(old), old.stack)
        built.link(op)
        self.ops[name] = [op]
        outputs: list[tf.Tensor] = op.outputs[: len(old.outputs)]
        if self.replay.keeps_shapes([*inputs, *built.results], outputs):
            for tensor, traced in zip(outputs, old.outputs, strict=True):
                tensor.set_shape(traced.shape)
            if any(tensor.dtype in _HANDLES for tensor in outputs):
                for live, tensor in zip(self.original.live_outputs(name), outputs, strict=False):
                    private.copy_handle_data(live, tensor)
        return outputs

    def _bodies(self, old: SourceOp, node: Any, inputs: list[tf.Tensor]) -> bodies.PendingWiring:
        """Copy the op's functions, and attach them to the NodeDef."""
        replay, library = self.replay, self.replay.library
        functions = op_types.functions_of(node)
        if node.op in library and op_types.definition(node.op) is None:
            functions = [("body", "", node.op)]
        if not functions:
            return bodies.PendingWiring(inputs)
        by_role = {role: (*self.address, old.node.name, role) for role, _, _ in functions}
        entered = [address for address in by_role.values() if address in replay.entered]
        kind = bodies.kind_of(node)
        if entered:
            replay.adjust_attributes(node.attr, entered[0])
        if kind == "call":
            return self._call(old, node, inputs, by_role["body"])
        if kind == "function":
            for role, attribute, name in functions:
                entry = library.entry(name)
                if by_role[role] in entered:
                    entry = self._detached(old, attribute, library.function(name), by_role[role])
                bodies.set_function(node, role, attribute, private.add_entry(entry))
            return bodies.PendingWiring(inputs)
        first = 1 if kind == "choice" else 0
        originals = {role: library.function(name) for role, _, name in functions}
        some = next(iter(originals.values()))
        wanted = [some.ops[name].outputs[0] for name in some.parameters]
        what = f"an input of the {node.op} '{old.node.name}'"
        fed = [
            replay.check_type(self, *each, what)
            for each in zip(inputs[first:], wanted, strict=True)
        ]
        graphs = {
            role: self._body(old, kind, original, by_role[role], fed)
            for role, original in originals.items()
        }
        return bodies.wire(node, kind, graphs, [*inputs[:first], *fed])

    def _call(
        self, old: SourceOp, node: Any, inputs: list[tf.Tensor], address: Address
    ) -> bodies.PendingWiring:
        replay, name = self.replay, node.attr["f"].func.name
        is_shared = address not in replay.entered and replay.keeps_shapes(inputs, ())
        concrete = replay.shared.get(name) if is_shared else None
        if concrete is None:
            original = replay.library.function(name)
            graph = self._body(old, "call", original, address, inputs)
            concrete = private.concrete_of(graph, self._attributes(original, address, is_shared))
            if is_shared:
                replay.shared[name] = concrete
        return bodies.wire_call(node, concrete, inputs, len(old.outputs))

    def _detached(
        self, old: SourceOp, attribute: str, original: SourceFunction, address: Address
    ) -> Any:
        """Copy a function whose op passes the arguments in its own way, as in `tf.data`."""
        graph = self._body(old, "function", original, address, ())
        if not attribute or graph.external_captures:
            problem = "can take no new variable or tensor" if attribute else "is in an old format"
            raise InputError(
                f"The function that the {old.node.op} '{old.node.name}' runs "
                f"{problem}. Choose an op outside it, or use only constants in it."
            )
        return private.body_entry(graph, self._attributes(original, address, is_unchanged=False))

    def _attributes(
        self, original: SourceFunction, address: Address, is_unchanged: bool
    ) -> dict[str, Any]:
        attributes = dict(original.attributes)
        if not is_unchanged or any(name in attributes for name in _PAIRED):
            attributes = {k: v for k, v in attributes.items() if k not in (*_SWAPPABLE, *_PAIRED)}
        if address in self.replay.entered:
            self.replay.adjust_attributes(attributes, address)
        return attributes

    def _body(
        self,
        caller: SourceOp,
        kind: str,
        original: SourceFunction,
        address: Address,
        fed: Sequence[tf.Tensor],
    ) -> Any:
        role = address[-1]
        graph = private.new_graph(original.name, kind, role)
        graph.structured_input_signature = getattr(
            original.graph, "structured_input_signature", None
        )
        with private.building(graph):
            copy = Copy(self.replay, original, address, self)
            graph.inputs = copy.add_parameters(fed, kind)
            copy.fill(list(graph.inputs))
            results = [copy.outputs[name][port] for name, port in original.results]
            if kind != "call":
                is_carried = kind == "loop" and role == "body"
                what = "a value carried by" if is_carried else "a result of"
                what += f" the {caller.node.op} '{caller.node.name}'"
                types = caller.outputs if is_carried else original.result_types
                results = [
                    self.replay.check_type(copy, *each, what)
                    for each in zip(results, types, strict=True)
                ]
            graph.outputs = results
        return graph

    def _parameter(self, old: SourceOp, outer: tf.Tensor | None, kind: str) -> tf.Tensor:
        node = _copy_node(old.node)
        is_traced_shape = outer is None or kind != "call" or self.replay.keeps_shapes([outer], ())
        shape = old.outputs[0].shape if is_traced_shape or outer is None else outer.shape
        if node.op != "Const":  # TensorFlow makes a small captured tensor a Const and a parameter.
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
        self.graph.unique_name(node.name)
        (tensor,) = private.make_op(node, [], [], old.stack).outputs
        if not is_traced_shape:
            self.replay.keeps_shapes([outer], [tensor])
        if tensor.dtype in _HANDLES:
            for source in (outer, *self.original.live_outputs(node.name)):
                if source is not None:
                    private.copy_handle_data(source, tensor)
        return tensor


def copy_of_main(replay: Replay, inputs: Sequence[tf.Tensor], attributes: Mapping[str, Any]) -> Any:
    """Return a copy that takes the arguments, then the captures, and gives flat results."""
    main = replay.library.main
    graph = private.new_graph("graphlens_copy", "function", "body")
    with private.building(graph):
        copy = Copy(replay, main)
        graph.inputs = copy.add_parameters(inputs, "function")
        replay.begin()
        copy.fill(graph.inputs)
        graph.outputs = [copy.outputs[name][port] for name, port in main.results]
    return private.body_entry(graph, attributes)


def _keep_custom_gradient(node: Any, copy: Copy) -> None:
    """Make a `tf.custom_gradient` read the copy's tensors. It closes over the original's."""
    if node.op != "IdentityN" or _GRADIENT not in node.attr or not copy.replay.has_gradients:
        return
    original = private.registered_gradient(node.attr[_GRADIENT].s.decode())
    if original is None:
        return
    name = node.name
    copies = [(each.original.graph, each.outputs) for each in copy.chain()]
    traced = copy.replay.library.graphs()

    def substitute(tensor: Any) -> Any:
        if not tf.is_symbolic_tensor(tensor):
            return tensor
        for graph, outputs in copies:
            if tensor.graph is graph and tensor.op.name in outputs:
                return outputs[tensor.op.name][tensor.value_index]
        if any(tensor.graph is graph for graph in traced):
            raise InputError(
                f"The custom gradient at '{name}' reads '{tensor.name}', which is out of its reach "
                "in the edited graph. Pass that value to the tf.custom_gradient as an argument."
            )
        return tensor

    def gradient(op: tf.Operation, *upstream: Any) -> Any:
        with private.substituting(substitute):
            return tf.nest.map_structure(substitute, original(op, *upstream))

    node.attr[_GRADIENT].s = private.register_gradient(gradient).encode()


def _copy_node(node: Any) -> Any:
    copy = tf.compat.v1.NodeDef()
    copy.CopyFrom(node)
    for name in _STALE:
        copy.attr.pop(name, None)
    return copy

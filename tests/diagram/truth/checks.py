"""Compares a graph's picture with the graph and with the Keras model that it came from."""

import collections
import math
import re

import networkx as nx
import tensorflow as tf

from graphlens.analysis.costs import costs, total
from graphlens.analysis.subgraphs.flattening import build_subgraphs
from graphlens.diagram.drawing import draw, layer_numbers
from graphlens.diagram.items import rows_behind
from graphlens.ir.graph import resolved_graph_of
from graphlens.ir.order import reachable_from
from graphlens.viewer.tables import layer_facts

_SHAPE = re.compile(r"scalar|\[[\d?]+\]|[\d?]+(×[\d?]+)+")
_PARAMETERS = re.compile(r"([\d.,]+) (?:([kMB]) )?params?")
_UNITS = {None: 1, "k": 1e3, "M": 1e6, "B": 1e9}


class Drawn:
    """A traced graph with the folded diagram of each of its subgraphs."""

    def __init__(self, graph):
        resolved = resolved_graph_of(graph)
        self.program, self.runtime = resolved.program, resolved.runtime
        self.diagrams = {
            subgraph: draw(subgraph, "folded") for subgraph in build_subgraphs(self.program)
        }
        self.main = next(iter(self.diagrams))

    def items(self):
        return [item for diagram in self.diagrams.values() for item in diagram.items]

    def ends(self, kind):
        items = self.diagrams[self.main].items
        return [item for item in items if item.kind == kind and not item.parent]


def check_drawing(drawn):
    """Runs the checks that need no model."""
    if drawn.runtime:
        check_rows_are_tensorflows_ops(drawn.main, drawn.runtime.concrete.graph)
    for subgraph, diagram in drawn.diagrams.items():
        check_each_op_is_in_one_box(subgraph, diagram)
        check_edges_are_data_flow(subgraph, diagram)
        check_boxes_make_no_cycle(diagram)
    labels = (text for item in drawn.items() for text in texts(item))
    assert [text for text in labels if re.search(r"[^\W_]…|…[^\W_]", text)] == []


def texts(item):
    return (item.title, item.label, item.detail, *item.notes)


def check_rows_are_tensorflows_ops(subgraph, graph):
    """The other checks read the rows, so the rows must be the live graph's own ops and tensors."""
    rows = {row.node.tensorflow_name: row for row in subgraph.rows if row.node}
    assert rows.keys() == {op.name for op in graph.get_operations()}
    for op in graph.get_operations():
        row = rows[op.name]
        read = [f"{subgraph.rows[node].node.tensorflow_name}:{port}" for node, port in row.inputs]
        assert read == [tensor.name for tensor in op.inputs]
        for value, tensor in zip(row.values, op.outputs, strict=True):
            if not value.is_plumbing and not value.type.is_handle:
                assert value.type.dtype == tensor.dtype.name
                assert tensor.shape.is_compatible_with(value.type.shape)


def check_each_op_is_in_one_box(subgraph, diagram):
    seen = {""}
    for item in diagram.items:
        assert item.id not in seen and item.parent in seen, item
        seen.add(item.id)
    every = [item.row for item in draw(subgraph, "full").items if item.row is not None]
    assert sorted(every) == list(range(len(subgraph.rows)))
    boxes = collections.Counter(item.row for item in diagram.items if item.row is not None)
    assert set(boxes.values()) <= {1}
    boxes = _rows_in_boxes(subgraph, diagram)[""]

    def data_sources(index):
        inputs = subgraph.rows[index].inputs
        return [ref.node for ref in inputs if not subgraph.value(ref).is_plumbing]

    rows = list(enumerate(subgraph.rows))
    results = [index for index, row in rows if row.kind == "output" and index in boxes]
    results += [index for index, row in rows if row.has_effect and not row.is_plumbing]
    for index in reachable_from(results, data_sources):
        row = subgraph.rows[index]
        # An op that computes data has a box of its own. The rest is folded into its reader.
        assert index in boxes or not row.node or row.is_copy or _only_saves(subgraph, row), row.id
    if subgraph.caller is None:
        inside = set().union(*rows_behind(subgraph, diagram).values())
        live = (index for index, row in rows if row.node and not row.is_dead)
        left = [subgraph.rows[index] for index in live if index not in inside]
        assert [row.id for row in left if not _only_orders(row)] == []


def _only_saves(subgraph, row):
    return bool(subgraph.loop_vars) and row.node.type.startswith(("TensorListP", "EmptyTensorList"))


def _only_orders(row):
    """TensorFlow makes a function's results wait for its reads, also those that nothing uses."""
    return row.node.type == "NoOp" or row.is_plumbing or row.is_copy


def _rows_in_boxes(subgraph, diagram):
    """Returns the rows that each item stands for."""
    rows = collections.defaultdict(set)
    for item in reversed(diagram.items):
        rows[item.id] |= {item.row} - {None}
        if item.kind in ("input", "output") and item.label:
            # One box stands for several values of one type.
            first = subgraph.rows[item.row]
            rows[item.id] |= {
                index
                for index, row in enumerate(subgraph.rows)
                if row.kind == first.kind and not (row.node and row.inputs)
                if row.values and row.values[0].type == first.values[0].type
            }
        rows[item.parent] |= rows[item.id]
    return rows


def check_edges_are_data_flow(subgraph, diagram):
    rows, items = _rows_in_boxes(subgraph, diagram), {item.id: item for item in diagram.items}
    drawn = rows[""]

    def passed_through(index):
        inputs = subgraph.rows[index].inputs
        # A loop hands its read-only inputs on as they are.
        handed_on = [ref for ref in inputs if subgraph.rows[ref.node].inner]
        behind = [e for ref in handed_on for e in subgraph.rows[ref.node].inputs[ref.port :][:1]]
        return [ref.node for ref in (*inputs, *behind)]

    def sources(box):
        first = [each for index in rows[box] for each in passed_through(index)]
        return reachable_from(first, lambda index: () if index in drawn else passed_through(index))

    known = {}
    flow = nx.DiGraph()
    flow.add_nodes_from(items)
    for edge in diagram.edges:
        if edge.kind not in ("data", "saved"):
            continue
        flow.add_edge(edge.source, edge.target)
        source, target = items[edge.source], items[edge.target]
        if source.row is not None and edge.label and not source.label.startswith("×"):
            value = subgraph.rows[source.row].values[edge.output]
            assert value.type.is_handle or _agree(edge.label, value.type.shape), edge
        if rows[edge.source] and rows[edge.target]:
            if edge.target not in known:
                known[edge.target] = sources(edge.target)
            # The gradients are of the loss, even if they read none of its values.
            is_implied = (source.role, target.role) == ("loss", "gradients")
            assert is_implied or rows[edge.source] & known[edge.target], edge
    # The other way round: data that passes between two drawn ops has an edge.
    boxes = {item.row: item for item in diagram.items if item.row is not None}
    for index, target in boxes.items():
        for ref in subgraph.rows[index].inputs:
            source = boxes.get(ref.node)
            if source and not subgraph.value(ref).is_plumbing and not subgraph.rows[ref.node].inner:
                tails, heads = _around(items, source), _around(items, target)
                is_joined = any(flow.has_edge(a, b) for a in tails for b in heads)
                is_unrolled = any(items[each].steps for each in (*tails, *heads))
                is_passed_through = target.kind == "output" and source.kind == "input"
                is_empty_start = source.kind == "input" and "accumulator" in source.notes
                assert is_joined or is_unrolled or is_passed_through or is_empty_start, (
                    source,
                    target,
                )


def _around(items, item):
    """Returns the ids of the item and of the boxes around it, innermost first."""
    return [item.id, *_around(items, items[item.parent])] if item.parent else [item.id]


def check_boxes_make_no_cycle(diagram):
    items, flow = {item.id: item for item in diagram.items}, nx.DiGraph()
    for edge in diagram.edges:
        if edge.kind == "data":
            tails, heads = (_around(items, items[end])[::-1] for end in (edge.source, edge.target))
            flow.add_edges_from([e for e in zip(tails, heads, strict=False) if e[0] != e[1]][:1])
    assert [each for each in nx.strongly_connected_components(flow) if len(each) > 1] == []


def _agree(text, shape):
    """True if a shape in the picture can be this one. A `?` fits any size."""
    if shape is None or text == "any shape":
        return True
    sizes = re.findall(r"\d+|\?", text)
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(a == "?" or b in (None, int(a)) for a, b in pairs)


def check_ends(drawn, kind, tensors):
    """The inputs or the outputs have the dtypes and the shapes of Keras's."""
    shown = []
    for item in drawn.ends(kind):
        text = next(each for each in (item.detail, *item.notes) if "[" in each and "…" not in each)
        shown += [text] * int(item.label.removeprefix("× ") or 1)
    for tensor in tensors:
        dtype = getattr(tensor.dtype, "name", tensor.dtype)
        parts = ((text, *text.partition("[")) for text in shown)
        fitting = [e[0] for e in parts if e[1] == dtype and _agree(e[3], tuple(tensor.shape))]
        assert fitting, (tensor, shown)
        shown.remove(fitting[0])
    assert shown == []


def _keras_layers(drawn, model):
    """Returns the Keras layer that each number in the picture stands for."""
    numbers = layer_numbers(drawn.program.main.layers)
    pairs = [(drawn.program.main.layers[0], model)]
    for described, layer in pairs:
        assert (described.name, described.class_name) == (layer.name, type(layer).__name__)
        inner = layer._flatten_layers(include_self=False, recursive=False)
        pairs += zip(described.sublayers, inner, strict=True)
    return {numbers[described]: layer for described, layer in pairs}


def _count(weights):
    return sum(math.prod(weight.shape) for weight in weights)


def check_layers(drawn, model, weights):
    """Each layer's box gives Keras's count of parameters, and a shape that the layer returns."""
    layers, facts = _keras_layers(drawn, model), layer_facts(drawn.program)
    own = {id(weight) for weight in weights}
    for subgraph, diagram in drawn.diagrams.items():
        items, counted = {item.id: item for item in diagram.items}, set()
        for item in diagram.items:
            roles = {items[each].role for each in _around(items, item)}
            is_backward = "gradients" in roles or (subgraph.caller and subgraph.caller.is_gradient)
            if item.layer and item.kind in ("op", "scope") and not is_backward:
                layer = layers[item.layer]
                count = _count(weight for weight in layer.weights if id(weight) in own)
                assert facts[item.layer - 1]["parameters"] == count
                _check_box(item, layer, count, is_repeat=item.layer in counted)
                counted.add(item.layer)
    boxed = {layers[item.layer] for item in drawn.items() if item.layer}
    # A wrapper that only calls another layer has one box with it.
    unboxed = [each for each in model.layers if boxed.isdisjoint(each._flatten_layers())]
    assert [layer.name for layer in unboxed if layer.weights] == []
    found = total(cost.parameters for cost in costs(drawn.program).values())
    assert found == (_count(weights), 0)


def _check_box(item, layer, count, is_repeat):
    facts = [fact for note in item.notes for fact in note.split(" · ")]
    assert any(text.startswith(type(layer).__name__) for text in (item.label, *facts)), item
    sizes = [found for fact in facts if (found := _PARAMETERS.fullmatch(fact))]
    assert len(sizes) == bool(count) or (is_repeat and not sizes), item
    for size in sizes:
        unit = _UNITS[size[2]]
        assert abs(float(size[1].replace(",", "")) * unit - count) <= unit // 2, (item, count)
    made = [tensor for node in layer._inbound_nodes for tensor in tf.nest.flatten(node.outputs)]
    rest = [fact for fact in facts if not fact.startswith(type(layer).__name__)]
    shapes = [part for fact in rest for part in fact.split(", ") if _SHAPE.fullmatch(part)]
    for text in shapes if made else ():
        assert any(_agree(text, tuple(tensor.shape)) for tensor in made), (item, made)


def check_step(drawn, updated):
    """The step has one box for each of its parts, and its loops have none."""
    parts = ("loss", "gradients", "optimizer")
    boxes = [item for item in drawn.items() if item.role in parts]
    assert [item.role for item in boxes] == list(parts)
    assert boxes[-1].detail == f"{updated:,} weight{'s' * (updated != 1)}"


def loop_bodies(drawn):
    """Returns what is drawn in each forward loop, without the values saved for a gradient."""
    bodies = []
    for subgraph, diagram in drawn.diagrams.items():
        if subgraph.loop_vars and not subgraph.caller.is_gradient:
            items = [item for item in diagram.items if item.id != "#saved-out"]
            places = {item.id: place for place, item in enumerate(items)}
            boxes = [(item.kind, *texts(item), places.get(item.parent)) for item in items]
            edges = [(places[e.source], places[e.target], e.kind, e.label) for e in diagram.edges]
            bodies.append((boxes, edges))
    return bodies

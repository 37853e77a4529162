"""Says what a name scope computes, where no Keras layer is known for it.

The words are in lower case and describe the ops, so they cannot be taken for a class.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import Kind
from graphlens.diagram.structure.boxes import Box
from graphlens.ir.op_categories import OpPattern

RECURRENT, NORMALIZATION = "recurrent layer", "normalization"
_BY_OP = {
    "convolution": OpPattern("Conv[23][Dd]|_FusedConv2D"),
    "depthwise convolution": OpPattern("DepthwiseConv2[Dd](Native)?"),
    "transposed convolution": OpPattern(
        "Conv[23]DBackpropInput(V2)?|TransposeConv|Conv3DTranspose"
    ),
    "fully connected layer": OpPattern("(Batch|_Fused)?MatMul(V[23])?"),
    "lookup": OpPattern("(Resource)?Gather(V2)?"),
    "batch normalization": OpPattern("FusedBatchNorm(V[23])?"),
    RECURRENT: OpPattern("CudnnRNN(V[23])?|BlockLSTM(V2)?"),
}
KINDS = frozenset((*_BY_OP, NORMALIZATION))
# These change only the form of a weight on its way to the op that uses it.
_RESHAPING = OpPattern("Reshape|ExpandDims|Squeeze|Transpose|Cast|Dequantize|Densify")
_MOST_OPS = 40


def kind_of(subgraph: Subgraph, box: Box) -> str:
    """Return the kind if the box does just one such thing with its weights, and otherwise ""."""
    if not (box.scope and box.weights):
        return ""
    rows = []
    for row in _rows(subgraph, box):
        rows.append(row)
        if len(rows) > _MOST_OPS:
            return ""
    found = [kind for row in rows if (kind := _kind(subgraph, row))]
    if found:
        return found[0] if len(found) == 1 else ""
    # It divides by a standard deviation, and has only vectors to scale and shift with.
    is_scaled = any(row.node and row.node.type.lower() == "rsqrt" for row in rows)
    return NORMALIZATION if is_scaled and not box.has_matrix else ""


def _rows(subgraph: Subgraph, box: Box) -> Iterator[Row]:
    if box.item.row is not None:
        yield subgraph.rows[box.item.row]
    for child in box.children:
        yield from _rows(subgraph, child)


def _kind(subgraph: Subgraph, row: Row) -> str:
    if row.node is None or row.node.is_gradient or not _reads_matrix(subgraph, row):
        return ""
    if row.node.type.endswith(("LSTM", "RNN")) or _carries_state(row):
        return RECURRENT
    return next((kind for kind, pattern in _BY_OP.items() if row.node.type in pattern), "other")


def _reads_matrix(subgraph: Subgraph, row: Row) -> bool:
    """True if the op applies a kernel to data. For batch normalization, a vector counts."""
    assert row.node
    if row.node.type in _RESHAPING:
        return False
    least_rank = 1 if row.node.type in _BY_OP["batch normalization"] else 2
    for ref in row.inputs:
        while (source := subgraph.rows[ref.node]).node and source.inputs:
            if source.node.type not in _RESHAPING and not source.is_copy:
                break
            ref = source.inputs[0]
        value = subgraph.value(ref)
        if value.kind is Kind.WEIGHT and len(value.type.shape or ()) >= least_rank:
            return True
    return False


def _carries_state(row: Row) -> bool:
    """True for a loop that carries floats from step to step, or a call of such a loop."""
    if row.inner is None:
        return False
    if row.inner.loop_vars:
        loop_vars = row.inner.loop_vars
        return any(
            each.role == "carried" and "float" in each.value.type.dtype for each in loop_vars
        )
    return any(map(_carries_state, row.inner.rows))

"""Says what a name scope computes, where no Keras layer is known for it.

The words are in lower case and describe the ops, so they cannot be taken for a class.
"""

from __future__ import annotations

import functools

from graphlens.analysis.subgraphs.subgraph import Row, Subgraph
from graphlens.analysis.subgraphs.tensors import WEIGHT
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


class Kinds:
    """Says what the boxes of one subgraph compute."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._rows = subgraph.rows
        self._known: dict[Box, str] = {}
        self._of_row = subgraph.derived(_kernel_ops)

    def of(self, box: Box) -> str:
        """Return the kind if the box does just one such thing with its weights, or else ""."""
        if not (box.scope and box.weights):
            return ""
        if box not in self._known:
            self._known[box] = kind if (kind := self._find(box)) in KINDS else ""
        return self._known[box]

    def _find(self, box: Box) -> str:
        boxes, ops, found = [box], [], ""
        for each in boxes:
            if each.children:
                boxes += each.children
            if (row := each.item.row) is not None:
                ops.append(row)
                if len(ops) > _MOST_OPS or (found and row in self._of_row):
                    return ""
                found = found or self._of_row.get(row, "")
        if found or box.has_matrix:
            return found
        # It divides by a standard deviation, and has only vectors to scale and shift with.
        nodes = [self._rows[row].node for row in ops]
        return NORMALIZATION * any(node and node.type.lower() == "rsqrt" for node in nodes)


def _kernel_ops(subgraph: Subgraph) -> dict[int, str]:
    """Return the kind of each op that applies a kernel to data, by its row."""
    found = {}
    # The rank of the weight behind each op that only changes a weight's form.
    reshaped: dict[int, int] = {}
    for index, row in enumerate(subgraph.rows):
        node = row.node
        if node is None or not row.inputs:
            continue
        ranks = [len(each.type.shape or ()) for each in row.weights] if row.weights else []
        for ref in row.inputs:
            if ref[0] in reshaped:
                ranks.append(reshaped[ref[0]])
        if not ranks:
            continue
        is_reshaping = node.type in _RESHAPING
        if is_reshaping or row.is_copy:
            if row.incoming[0].kind is WEIGHT:
                reshaped[index] = ranks[0]
            elif row.inputs[0].node in reshaped:
                reshaped[index] = reshaped[row.inputs[0].node]
        kind = RECURRENT if row.inner and _carries_state(row) else _by_type(node.type)
        # For batch normalization, a vector counts.
        least_rank = 1 if kind == "batch normalization" else 2
        if max(ranks) >= least_rank and not (is_reshaping or node.is_gradient):
            found[index] = kind
    return found


@functools.lru_cache(maxsize=4096)
def _by_type(op_type: str) -> str:
    if op_type.endswith(("LSTM", "RNN")):
        return RECURRENT
    return next((kind for kind, pattern in _BY_OP.items() if op_type in pattern), "other")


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

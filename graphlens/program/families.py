"""Sorts op types into the few groups that the picture tells apart by colour."""

import functools
import re

_PATTERNS = {
    "constant": "Const|Placeholder.*|NoOp|Identity.*|Fill|ZerosLike|OnesLike|Missing",
    "variable": "Assign.*|Resource(?!Gather).*|.*Variable.*|Var(Handle|IsInit).*"
    "|Apply.*|Scatter[A-M]+",
    "layer": ".*MatMul.*|.*Conv.*|BiasAdd.*|Einsum|.*Pool.*|.*BatchNorm.*|Cudnn.*|.*Gather.*",
    "activation": "(Sigmoid|Tanh|Relu6?|LeakyRelu|Elu|Selu|Softplus|Softsign|(Log)?Softmax)(Grad)?",
    "data": ".*Dataset.*|.*Iterator.*|Optional.*|TensorList.*|EmptyTensorList"
    "|TensorArray.*|.*Table.*",
    "logic": "Less.*|Greater.*|(Not)?Equal|Logical.*|Select.*|Where|All|Any|Assert|Is[A-Z].*"
    "|(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|LoopCond",
    "shape": "Reshape|Transpose|Split.*|Concat.*|(Un)?[Pp]ack|.*Slice.*|Squeeze|ExpandDims|Tile"
    "|Cast|Shape.*|Size|Rank|.*Pad.*|Reverse.*|Broadcast.*|Range|Roll|OneHot"
    "|EnsureShape|StopGradient",
}


_LITE_NAMES = {
    **{"FULLY_CONNECTED": "MatMul", "BATCH_MATMUL": "MatMul", "EMBEDDING_LOOKUP": "Gather"},
    **{"LOGISTIC": "Sigmoid", "HARD_SWISH": "Relu", "GELU": "Relu", "PRELU": "Relu"},
}


@functools.lru_cache(maxsize=4096)
def category_of(op_type: str) -> str:
    if op_type.isupper() and op_type != "LRN":
        # TFLite spells `LessEqual` as `LESS_EQUAL`.
        is_recurrent = op_type.endswith(("LSTM", "RNN"))
        op_type = _LITE_NAMES.get(op_type, "MatMul" if is_recurrent else op_type.title())
        op_type = op_type.replace("_", "")
    return next((name for name, p in _PATTERNS.items() if re.fullmatch(p, op_type)), "math")

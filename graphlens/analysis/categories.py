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


@functools.lru_cache(maxsize=4096)
def category_of(op_type: str) -> str:
    return next((name for name, p in _PATTERNS.items() if re.fullmatch(p, op_type)), "math")

"""Groups op types by what they do, for both TensorFlow's and TFLite's names."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Literal

BodyKind = Literal["loop", "choice", "call", "function"]

_MOST_TYPES_KEPT = 4096
# TFLite spells `LessEqual` as `LESS_EQUAL`. These are the types that differ in more than that.
_LITE = {
    **dict.fromkeys(("FULLY_CONNECTED", "BATCH_MATMUL"), "MatMul"),
    **dict.fromkeys(("HARD_SWISH", "GELU", "PRELU"), "Relu"),
    **dict.fromkeys(("CALL", "STABLEHLO_COMPOSITE"), "PartitionedCall"),
    **{"LOGISTIC": "Sigmoid", "EMBEDDING_LOOKUP": "Gather", "CONCATENATION": "ConcatV2"},
    **{"READ_VARIABLE": "ReadVariableOp", "ASSIGN_VARIABLE": "AssignVariableOp"},
    **{"VAR_HANDLE": "VarHandleOp", "STABLEHLO_WHILE": "While", "STABLEHLO_CASE": "Case"},
}


@functools.lru_cache(maxsize=4096)
def tensorflow_op_type(op_type: str) -> str:
    """Return TensorFlow's name for an op type. A TFLite type gives the closest TensorFlow type."""
    if re.match("Flex[A-Z]", op_type):
        return op_type.removeprefix("Flex")
    if not op_type.isupper():
        return op_type
    is_recurrent = op_type.endswith(("LSTM", "RNN"))
    return _LITE.get(op_type, "MatMul" if is_recurrent else op_type.title().replace("_", ""))


class OpPattern:
    """Matches op types against a regular expression, as in `node.type in IDENTITIES`."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._answers: dict[str, bool] = {}

    def __contains__(self, op_type: str) -> bool:
        try:
            return self._answers[op_type]
        except KeyError:
            answer = bool(re.fullmatch(self._pattern, tensorflow_op_type(op_type)))
            if len(self._answers) < _MOST_TYPES_KEPT:
                self._answers[op_type] = answer
            return answer

    def among(self, op_types: Iterable[str]) -> set[str]:
        """Return the types that match. For many ops this is quicker than testing each."""
        return {each for each in set(op_types) if each in self}


# Control flow
LOOPS = OpPattern("(Stateless|Xla)?While")
CONDITIONALS = OpPattern("(Stateless|Xla)?If|(Stateless)?Case")
CALLS = OpPattern("(Stateful|TPU)?PartitionedCall")
# AutoGraph turns a `for` over a dataset into these.
DATASET_LOOPS = OpPattern("ReduceDataset|ScanDataset")
DATASETS = OpPattern(r".*Dataset(V\d)?")
FUSED_RNNS = OpPattern("CudnnRNN(V[23])?")
SWITCHES, MERGES = OpPattern("(Ref)?Switch"), OpPattern("(Ref)?Merge")
ENTERS, EXITS = OpPattern("(Ref)?Enter"), OpPattern("(Ref)?Exit")
NEXT_ITERATIONS = OpPattern("(Ref)?NextIteration")

# State
VARIABLES = OpPattern("VarHandleOp|Variable(V2)?")
READS = OpPattern("ReadVariableOp")
ASSIGNMENTS = OpPattern("Assign(Add|Sub)?VariableOp")
SAVERS = OpPattern("Save(V2|Slices)?|Restore(V2|Slice)?")
TABLES = OpPattern("(Mutable(Dense)?|Anonymous)?HashTable.*")
TABLE_FILLERS = OpPattern("InitializeTableFromTextFile.*")
# TensorFlow marks these as stateful, but removing an unused one changes no result.
WITHOUT_EFFECT = OpPattern(
    "ReadVariableOp|ResourceGather(Nd)?|Variable(Shape|V2)?|VarHandleOp|VarIsInitializedOp"
    "|Random(Uniform(Int)?|StandardNormal|Shuffle)|TruncatedNormal|LookupTable(Find|Size)(V2)?"
    "|(Mutable)?HashTable(V2)?|Ref(Identity|Switch|Merge|Enter|Exit|NextIteration)"
    "|TensorArray(Read|Gather|Size|Grad)?V3|StackV2"
)
# What these do to an iterator, a table or a queue cannot be undone.
IRREVERSIBLE_EFFECTS = OpPattern(
    "IteratorGetNext.*|LookupTable(Insert|Remove|Import).*|Queue(En|De)queue.*"
)
THREADED = OpPattern("(Legacy|Experimental)?(Parallel(Map|Interleave|Filter)|MapAndBatch).*")

# Ops that only move or describe values
IDENTITIES = OpPattern("IdentityN?")
# A TF1 loop pushes the values that its gradient needs, one op for each.
UNDRAWN = OpPattern("NoOp|StackPush(V2)?|ControlTrigger")
STACK_POPS = OpPattern("StackPop(V2)?")
EMPTY_LISTS = OpPattern(
    "TensorListReserve|EmptyTensorList|OptionalNone|FakeParam|TensorArrayV[23]|Stack(V2)?"
)
SHAPE_READS = OpPattern(
    "ShapeN?|Size|Rank|VariableShape|BroadcastGradientArgs|ConcatOffset"
    "|TensorList(Length|ElementShape)|TensorArraySizeV3"
)
SHAPE_BUILDERS = OpPattern("Pack|ConcatV2|StridedSlice|Range|Prod|InvertPermutation")
# These only rearrange a tensor, so their output is shown under the input's name.
REARRANGING = OpPattern("Transpose|TensorListFromTensor|ReverseV2|Cast|Squeeze|ExpandDims")
# TensorFlow adds many of these in a row, one for each value of a loop, a branch or a gradient.
BOOKKEEPING = OpPattern(
    "(Identity|Shape|NoOp|Optional|FakeParam|ZerosLike|Fill|Stack|EmptyTensorList"
    "|TensorList(Push|Pop|Element)|.*IsInitialized|IsVariable|Missing).*"
)

# Arithmetic
SUMS = OpPattern("Add(N|V2)?")
SELECTS = OpPattern("Select(V2)?")
COMPARISONS = OpPattern("(Less|Greater)(Equal)?")
_OPERATORS = {
    **{"Add": "+", "AddV2": "+", "Sub": "-", "Mul": "*", "RealDiv": "/", "Div": "/"},
    **{"FloorDiv": "//", "FloorMod": "%", "Pow": "**", "LogicalAnd": "and", "LogicalOr": "or"},
    **{"Less": "<", "LessEqual": "<=", "Greater": ">", "GreaterEqual": ">="},
    **{"Equal": "==", "NotEqual": "!="},
}

# The picture's colours. The first match wins, and any other type is "math".
_CATEGORIES = {
    "constant": OpPattern("Const|Placeholder.*|NoOp|Identity.*|Fill|ZerosLike|OnesLike|Missing"),
    "variable": OpPattern(
        "Assign.*|Resource(?!Gather).*|.*Variable.*|Var(Handle|IsInit).*|Apply.*|Scatter[A-M]+"
    ),
    "layer": OpPattern(
        ".*(MatMul|Conv|Pool|BatchNorm|Gather).*|BiasAdd.*|Einsum|Cudnn.*"
        "|(Einsum)?Dense|Embedding|Gru|SimpleRNN|Bidirectional|.*Attention"
    ),
    "activation": OpPattern(
        "(Sigmoid|Tanh|Relu6?|LeakyRelu|Elu|Selu|Softplus|Softsign|(Log)?Softmax)(Grad)?"
    ),
    "data": OpPattern(
        ".*(Dataset|Iterator|Table).*|(Optional|Tensor(List|Array)).*|EmptyTensorList"
    ),
    "logic": OpPattern(
        "Less.*|Greater.*|(Not)?Equal|Logical.*|Select.*|Where|All|Any|Assert|Is[A-Z].*"
        "|(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|LoopCond"
    ),
    "shape": OpPattern(
        "Reshape|Transpose|Split.*|Concat.*|(Un)?[Pp]ack|.*Slice.*|Squeeze|ExpandDims|Tile|Cast"
        "|Shape.*|Size|Rank|.*Pad.*|Reverse.*|Broadcast.*|Range|Roll|OneHot|EnsureShape"
        "|StopGradient"
    ),
}


@functools.lru_cache(maxsize=4096)
def operator_of(op_type: str) -> str:
    """Return the Python operator for an op type, or "" if it has none."""
    return _OPERATORS.get(tensorflow_op_type(op_type), "")


def body_kind(op_type: str) -> BodyKind:
    """Return how an op of this type runs its bodies: loop, choice, call or other function."""
    kinds: dict[BodyKind, OpPattern] = {"loop": LOOPS, "choice": CONDITIONALS, "call": CALLS}
    return next((kind for kind, pattern in kinds.items() if op_type in pattern), "function")


@functools.lru_cache(maxsize=4096)
def category_of(op_type: str) -> str:
    """Return the category that decides an op's colour."""
    return next((name for name, pattern in _CATEGORIES.items() if op_type in pattern), "math")

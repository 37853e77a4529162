"""Keeps an extra run of a graph from changing the user's state.

Variables are copied (`ExampleInputs.on_copies`), writes that nothing in the graph reads are left
out (`Isolated`), and tables are restored (`state_restored`). A graph with any other effect is
refused. Python callbacks are the exception: a single run that the user asks for calls them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from graphlens.errors import InputError
from graphlens.instrument.replay import addresses
from graphlens.instrument.replay.addresses import Address
from graphlens.instrument.replay.copying import Copy, Replay
from graphlens.instrument.replay.source_graph import SourceLibrary, SourceOp
from graphlens.ir import op_categories
from graphlens.ir.model import Program, Ref
from graphlens.ir.op_categories import OpPattern
from graphlens.ir.order import skip_copies
from graphlens.ir.walk import FunctionInstance, OpInstance, walk_ops

ITERATOR_READS = OpPattern("IteratorGetNext(Sync|AsOptional)?|MultiDeviceIteratorGetNextFromShard")
# Each holds its generator's state itself, so a copy of the op has a sequence of its own.
STATEFUL_RANDOM = OpPattern(
    "Random(Uniform(Int)?|StandardNormal|Shuffle|Gamma|Poisson(V2)?|Crop)|Multinomial"
    "|(Parameterized)?TruncatedNormal|.*CandidateSampler|SampleDistortedBoundingBox(V2)?"
)
_ON_VARIABLES = OpPattern(
    "Assign.*Variable.*|Resource((Sparse)?Apply|Scatter|StridedSlice|CountUpTo).*|Rng.*Skip"
    "|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial).*|DisableCopyOnRead"
)
# TensorFlow calls these stateful, but they change nothing that outlives the run.
_HARMLESS = OpPattern(
    r"Assert|CheckNumerics.*|Cudnn.*|Print(V2)?|Timestamp|Empty|DeepCopy|GuaranteeConst|DeviceIndex"
    r"|.*Dataset(V\d)?|DatasetToSingleElement|Anonymous.*|Dummy.*|TensorArray.*|Stack.*|SyncDevice"
    r"|Collective.*|Nccl.*|.*Mutex.*|Restore.*|StatelessRandomGetAlg|NonDeterministicInts"
    r"|LookupTableExport.*|Queue(Size|IsClosed).*|Iterator(GetDevice|ToStringHandle)"
    r"|MutableHashTableOfTensorsV2|MutableDenseHashTableV2|(Padding)?FIFOQueueV2|SummaryWriter"
)
_CALLBACKS = OpPattern("(Eager)?PyFunc|GeneratorDataset")
_FILE_WRITES = OpPattern("WriteFile|Save.*|MergeV2Checkpoints|(Experimental)?DatasetToTFRecord")
_FILE_READS = OpPattern("ReadFile|Restore.*|MatchingFiles.*|(Load|TFRecord|TextLine)Dataset.*")
_TABLE_WRITES = OpPattern("LookupTable(Insert|Remove|Import)V2")
_DATASET_READS = OpPattern("ReduceDataset|MakeIterator|DatasetToSingleElement")
# The value of `external_state_policy` under which a dataset with state cannot be serialized.
_FAIL_ON_STATE = 2


class Effects(NamedTuple):
    """Lists the ops, in all bodies, that change something other than a variable."""

    # Nothing in the graph reads what these write, so a copy can leave them out.
    skippable: list[OpInstance]
    # Writes to a table that the graph also reads. The table can be put back afterwards.
    on_tables: list[OpInstance]
    # What these do cannot be undone.
    irreversible: list[OpInstance]

    def without_callbacks(self) -> Effects:
        """Return the same lists without the Python callbacks."""
        return Effects(*([v for v in each if v.node.type not in _CALLBACKS] for each in self))


def effects_of(library: SourceLibrary) -> Effects:
    """Find the ops with side effects, and sort them by whether an extra run can avoid them."""
    ops = [instance for instance in walk_ops(library.program) if not instance.node.is_copy]
    read = {
        source_of(instance.call, ref).path
        for instance in ops
        if instance.node.outputs and not instance.node.bodies
        for ref in instance.node.inputs
        if _is_handle(instance.call, ref)
    }
    reads_files = any(instance.node.type in _FILE_READS for instance in ops)
    found = Effects([], [], [])
    for instance in (each for each in ops if _changes_state(library, each)):
        node = instance.node
        if handle := handle_of(instance):
            is_read = handle.path in read or handle.node.bodies != ()
        else:
            is_read = reads_files and node.type in _FILE_WRITES
        is_threaded = any(
            each.node.type in op_categories.THREADED for each in addresses.callers(instance)
        )
        if not (node.outputs or is_read or is_threaded):
            found.skippable.append(instance)
        elif node.type in _TABLE_WRITES and input_position(instance) is not None:
            found.on_tables.append(instance)
        else:
            found.irreversible.append(instance)
    return found


def _changes_state(library: SourceLibrary, instance: OpInstance) -> bool:
    node = instance.node
    if node.type in _CALLBACKS or node.type in _FILE_WRITES:
        return True
    if node.type == "PrintV2":
        # A `Node` hides the text of a path, since it may be saved.
        original = library.original_of(instance.call).ops[node.tensorflow_name].node
        return bool(original.attr["output_stream"].s.startswith(b"file://"))
    if not node.has_effect or node.bodies or node.type in _HARMLESS or node.type in STATEFUL_RANDOM:
        return False
    source_type = handle.node.type if (handle := handle_of(instance)) else ""
    if node.type in _ON_VARIABLES:
        # Only a variable that is an input can be swapped for a copy.
        return source_type == "VarHandleOp"
    return not source_type.startswith("Anonymous")


def _is_handle(call: FunctionInstance, ref: Ref) -> bool:
    return call.function.nodes[ref.node].output(ref.port).dtype == "resource"


def source_of(call: FunctionInstance, ref: Ref) -> OpInstance:
    """Follow a handle out of bodies, to the function's input or the op that made it."""
    index, port = skip_copies(call.function.nodes, ref)
    node = call.function.nodes[index]
    if node.kind == "loop":
        return source_of(call, node.inputs[port])
    if call.caller and call.body and index in call.function.parameters:
        position = call.body.arguments[call.function.parameters.index(index)]
        if position is not None:
            return source_of(call.caller.call, call.caller.node.inputs[position])
    return OpInstance(call, index, False)


def handle_of(instance: OpInstance) -> OpInstance | None:
    """Return the source of the variable, table, queue or iterator that the op works on."""
    refs = (ref for ref in instance.node.inputs if _is_handle(instance.call, ref))
    return next((source_of(instance.call, ref) for ref in refs), None)


def input_position(instance: OpInstance) -> int | None:
    """Return which of the traced function's flat inputs the op works on, if any."""
    handle = handle_of(instance)
    if handle is None or handle.call.caller or handle.index not in handle.call.function.parameters:
        return None
    return handle.call.function.parameters.index(handle.index)


class Isolated(Replay):
    """Copies a graph without its skippable writes, such as summaries and files."""

    def __init__(self, library: SourceLibrary, entered: Collection[Address] = ()) -> None:
        self.effects = effects_of(library)
        self.skipped = set(map(addresses.address_of, self.effects.skippable))
        super().__init__(library, {*entered, *addresses.enclosing_bodies(self.skipped)})

    def make(self, copy: Copy, old: SourceOp, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        """Copy the op, or put a NoOp in its place if it is skipped."""
        if (*copy.address, old.node.name) in self.skipped:
            return skip(copy, old)
        return copy.make_op(old, inputs)


def skip(copy: Copy, old: SourceOp) -> Sequence[tf.Tensor]:
    """Make a NoOp in place of an op that has no outputs."""
    return copy.make_op(old._replace(node=type(old.node)(name=old.node.name, op="NoOp")), [])


@contextlib.contextmanager
def state_restored(
    program: Program, effects: Effects, inputs: Sequence[tf.Tensor]
) -> Iterator[None]:
    """Refuse a graph whose effects would last, and put its tables back after the block."""
    __tracebackhide__ = True
    if effects.irreversible:
        raise _irreversible_error(effects.irreversible[0])
    if reader := stateful_dataset_reader(program, inputs):
        raise _irreversible_error(reader)
    saved: dict[int, Any] = {}
    for instance in effects.on_tables:
        position = input_position(instance)
        assert position is not None
        types = [
            instance.call.function.nodes[i].output(p).dtype for i, p in instance.node.inputs[1:]
        ]
        if position not in saved:
            saved[position] = _export(inputs[position], types)
    try:
        yield
    finally:
        for position, (keys, values) in saved.items():
            tf.raw_ops.LookupTableImportV2(table_handle=inputs[position], keys=keys, values=values)


def _export(table: tf.Tensor, types: Sequence[str]) -> Any:
    """Return the keys and values. An op that only removes keys does not tell the values' dtype."""
    *others, last = types[1:] or ["float32", "float64", "int32", "int64", "bool", "string"]
    for dtype in others:
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            return _export(table, [types[0], dtype])
    return tf.raw_ops.LookupTableExportV2(table_handle=table, Tkeys=types[0], Tvalues=last)


def stateful_dataset_reader(program: Program, inputs: Sequence[tf.Tensor]) -> OpInstance | None:
    """Return an op that reads a dataset from outside, if a pass over it changes the next one."""
    readers = (instance for instance in walk_ops(program) if instance.node.type in _DATASET_READS)
    reader = next(readers, None)
    datasets = (each for each in inputs if each.dtype == tf.variant)
    return reader if reader and any(map(_has_state, datasets)) else None


def _has_state(dataset: tf.Tensor) -> bool:
    try:
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=dataset, external_state_policy=_FAIL_ON_STATE
        )
    except tf.errors.InvalidArgumentError:
        return False  # It is a list or an optional.
    except tf.errors.OpError:
        return True
    flags = ("reshuffle_each_iteration", "rerandomize_each_iteration")
    nodes = tf.compat.v1.GraphDef.FromString(serialized.numpy()).node
    return any(node.attr[flag].b for node in nodes for flag in flags if flag in node.attr)


def describe(instance: OpInstance) -> str:
    """Describe an op's side effect, in words that follow "This graph" or "The step"."""
    kind = instance.node.type
    if kind in _CALLBACKS:
        return "calls Python"
    if kind in _DATASET_READS:
        return "reads a dataset that reshuffles or keeps other state"
    if kind in _FILE_WRITES:
        return "writes a file"
    things = {"Iterator": "an iterator", "Queue": "a queue", "Table": "a table"}
    return f"changes {next((things[e] for e in things if e in kind), 'state outside the graph')}"


def _irreversible_error(instance: OpInstance) -> InputError:
    kind = instance.node.type
    if kind in _CALLBACKS:
        advice = (
            "If that Python function has no side effects, call it with "
            "tf.numpy_function(..., stateful=False). Otherwise pass its result in as an argument."
        )
    elif kind in _DATASET_READS or "Iterator" in kind or "Queue" in kind:
        advice = (
            "Take one batch yourself, as in batch = next(iter(dataset)), and use a function that "
            "takes the batch, such as model.train_step."
        )
    else:
        advice = "Use a function that leaves this op out, or replace the op with graphlens.edit."
    return InputError(
        f"This graph {describe(instance)} (the {kind} '{instance.path}'). graphlens could not undo "
        f"that, so it does not run the graph. {advice}"
    )

"""`failed_trace`: the line that raised, and what the common errors mean."""

from __future__ import annotations

import re
from collections.abc import Iterator

from graphlens.findings.batch_sized_variable import oversized_state
from graphlens.location import Source
from graphlens.source.loops import lists_filled_in_loops
from graphlens.traces.records import Failure, FindingRecord, SiteRecord, TraceRecord, finding_at
from graphlens.wording import code

_MOST_DIFFERENCES = 3


def at_site(site: SiteRecord) -> Iterator[FindingRecord]:
    # The first failure at each line; later ones repeat it.
    seen = set()
    for trace in site.history:
        facts = trace
        if not facts.failure or facts.failure.source in seen:
            continue
        failure = facts.failure
        if failure.error_type == "KeyboardInterrupt":
            continue
        seen.add(failure.source)
        source = failure.source or site.where.source
        meaning, fix = _explain(trace.cause, facts, failure)
        differed = "; ".join(map(str, trace.differences[:_MOST_DIFFERENCES]))
        parts = [
            f"Tracing `{site.where.function}`, called at {site.where.source}, "
            f"raised at `{_statement(source)}`.",
            meaning,
            differed and f"Unlike the last good trace, {differed}.",
            # The rest spells out the op's attributes and inputs by their internal names.
            str(failure).partition(" for '{{node ")[0],
        ]
        yield finding_at("failed_trace", source, site, " ".join(filter(None, parts)), fix)


def _statement(source: Source) -> str:
    return source.text.partition("  #")[0]


def _explain(cause: str, facts: TraceRecord, failure: Failure) -> tuple[str, str]:
    message = failure.message
    quoted = re.search(r"'([\w.\[\]]+)' (has shape|must|may|is None)", message)
    name = quoted.group(1) if quoted else ""
    if "singleton tf.Variables" in message:
        return _late_variable(cause, facts, failure)
    if re.search("InaccessibleTensorError|is out of scope|cannot be accessed from", message):
        return _leak(facts, failure)
    if re.search(
        "shape invariant|enters the loop with shape|has shape .* before the loop", message
    ):
        return _changing_shape(name, message)
    if "must also have a return" in message:
        return (
            "Only one branch of an `if` on a tensor returns, and a graph runs either.",
            "Return a value of the same dtype and structure from the other branch too.",
        )
    if name and re.search("must also be initialized|must be defined before the loop", message):
        where = "a loop" if "before the loop" in message else "one branch of an `if` on a tensor"
        return (
            f"`{name}` is set only in {where}, and a graph needs it on every path.",
            f"Give `{name}` a value before it, with the dtype and shape that it gets there:"
            + code(f"{name} = tf.zeros([], tf.float32)"),
        )
    if oversized_state(facts):
        return "", "Carry the state as a loop variable, as shown above."
    if re.search("OperatorNotAllowedInGraphError|no attribute 'numpy'|to a numpy array", message):
        return (
            "Python asked for a tensor's value, and while tracing it has none yet.",
            "Use TensorFlow's ops here (tf.cond, tf.where, tf.print), or return the tensor and "
            "read it outside the function.",
        )
    return "", (
        "Make this line accept these arguments, or change the call. To stop on it with real values "
        "in a debugger, run once with:" + code("tf.config.run_functions_eagerly(True)")
    )


def _late_variable(cause: str, facts: TraceRecord, failure: Failure) -> tuple[str, str]:
    if cause == "variable_creation":
        text = _statement(failure.source) if failure.source else ""
        meaning = "It makes a variable on every call, and only a first call may."
        if re.match(r"[\w.]+ = (tf|keras)\.Variable\(", text):
            fix = "Make it once, outside the function, and assign to it inside. Move this line out:"
            return meaning, fix + code(text)
        return meaning, (
            "Make the layer, optimizer or variable that this line creates once, outside the "
            "function or in __init__, and only use it here."
        )
    meaning = (
        "It makes a variable on a later trace, and a tf.function may make them on its first only."
    )
    for difference in facts.differences:
        if difference.cause == "object":
            is_optimizer = failure.source and re.search(r"\.(apply|minimize)", failure.source.text)
            needs = _trained(facts, failure) if is_optimizer else "input_shape"
            about = "the variables that it will train" if is_optimizer else "the shape of its input"
            return meaning, (
                f"Build each `{difference.path}` before its first call, with {about}, so that its "
                "variables already exist:" + code(f"{difference.path}.build({needs})")
            )
    return meaning, "Make the variable, or build the layer or optimizer, before the first call."


def _trained(facts: TraceRecord, failure: Failure) -> str:
    """The variables that the function trains, as its code writes them."""
    written = re.search(r"[\w.]+\.trainable_\w+", failure.source.text if failure.source else "")
    read = [name for name, value in facts.outside.values if value.label == "Variable"]
    if written or not read:
        return written.group() if written else "model.trainable_variables"
    return f"[{', '.join(read)}]"


def _leak(facts: TraceRecord, failure: Failure) -> tuple[str, str]:
    meaning = (
        "It uses a tensor that was made inside a loop's body or a branch, where it cannot leave."
    )
    filled = lists_filled_in_loops(failure.source) if failure.source else {}
    if not filled:
        return meaning, (
            "Assign the tensor to a local variable that is set before the loop or branch, or "
            "return it. Do not keep it in a Python list, an attribute or a global."
        )
    name, item = next(iter(filled.items()))
    dtypes = (each.tensor.dtype for _, each in facts.arguments if each.tensor)
    dtype = next((each for each in dtypes if "float" in each), "float32")
    return meaning, (
        f"Collect into a TensorArray in place of the list `{name}`. "
        "Before, inside and after the loop:"
        + code(
            f"{name} = tf.TensorArray(tf.{dtype}, size=0, dynamic_size=True)",
            f"{name} = {name}.write({name}.size(), {item})",
            f"{name}.stack()",
        )
    )


def _changing_shape(name: str, message: str) -> tuple[str, str]:
    found = re.findall(r"shape \(((?:\d+|None|[, ])*)\)", message)[:2]
    shapes = [re.findall(r"\d+|None", each) for each in found]
    sizes = "None"
    if len(shapes) == 2 and len(shapes[0]) == len(shapes[1]):
        sizes = f"[{', '.join(a if a == b else 'None' for a, b in zip(*shapes, strict=True))}]"
    meaning = "A loop variable's shape changes from one step to the next."
    if name and "enters the loop" not in message:
        options = f"shape_invariants=[({name}, tf.TensorShape({sizes}))]"
        return meaning, (
            "Declare the sizes that change, as the first line of the loop's body:"
            + code(f"tf.autograph.experimental.set_loop_options({options})")
        )
    return meaning, (
        "Declare the sizes that change to tf.while_loop, with one entry for each loop variable:"
        + code(f"shape_invariants=[tf.TensorShape({sizes})]")
    )

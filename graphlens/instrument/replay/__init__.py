"""Builds a traced graph again, op by op, so that ops inside its bodies can be read or changed.

TensorFlow ignores a change to a body that it has already traced, so graphlens must make a copy.

- Copying: `source_graph` reads the graph, `copying` builds it again, `bodies` attaches the new
  bodies to their loop, branch or call, and `addresses` names an op at any depth.
- Inputs: `signature` checks the arguments, `example` holds them, and `iterators` keeps batches.
- Running: `effects` protects the user's state, `uncompiled` turns XLA off, and `instrumented_run`
  runs the copy and reports its values, through `tap_queue` if it has a loop.
- Features: `tapping` is `graphlens.tap`. `editing` and `edited_module` are `graphlens.edit`.
"""

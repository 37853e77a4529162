"""The public functions. None of them imports TensorFlow before it is needed.

- `showing`: `show`, `trace`, `profile`, `watch`, `load` and `diff`.
- `running`: `tap`, `tap_gradients`, `find_nan`, `edit` and the TFLite helpers.
- `opening`: opens a path as a model file or a report.
"""

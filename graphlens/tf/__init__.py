"""Everything that imports TensorFlow. `recorder` and `on_import` wait for the user to do so."""

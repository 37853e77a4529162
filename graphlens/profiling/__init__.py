"""Times functions with TensorFlow's own profiler, and gives each op its share of the time.

- `timing` times one function (`graphlens.profile`), and `whole_run` a whole program.
- For that, `stacks` samples the Python stack, `sampler` times calls, and `pipelines` and `stages`
  time datasets.
- `events` runs the profiler, and `attribution` matches its events to the traced ops.
- `replacements` finds the parts that ran as another implementation, such as cuDNN's.
- `counting` gives each op's runs, FLOPs and bytes.
"""

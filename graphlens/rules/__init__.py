"""Each module or folder here defines one kind of finding, as a subclass of `rule.Rule`.

`registry` finds them by itself, so no list names them. It also imports them to show a saved report,
so a rule imports TensorFlow only inside the methods that collect events.
"""

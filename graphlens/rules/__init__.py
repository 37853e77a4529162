"""Each module or folder here writes one kind of finding, and `collecting` runs them."""

"""Makes the outputs that need no kernel: the SVG, and what is saved in a notebook."""

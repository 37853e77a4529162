"""What outlasts the kernel: the picture as SVG, and the output that a notebook keeps."""

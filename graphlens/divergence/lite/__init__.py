"""Runs a TFLite model as the other side of a comparison.

- `running`: opens the model, and pairs its inputs and outputs with the reference's.
- `subgraphs`, `flat_graph`: the wiring of the two sides.
- `matching`: finds the tensor that holds an op's result.
- `reasons`: says why a part differs, from its stored constants.
"""

from graphlens.divergence.lite.side import lite_side

__all__ = ["lite_side"]

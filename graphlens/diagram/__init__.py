"""The boxes and edges of each level. `drawing` is the way in."""

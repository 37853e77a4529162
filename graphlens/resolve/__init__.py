"""From any object that `show` takes to its graphs."""

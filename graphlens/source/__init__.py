"""Reading Python source: where a line is, and what it assigns."""

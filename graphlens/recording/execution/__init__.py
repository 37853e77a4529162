"""Which of the user's code ran during a trace, what it read, and what it did outside the graph."""

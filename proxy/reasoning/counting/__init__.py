"""After the last call: the usage, and what became of the budget."""

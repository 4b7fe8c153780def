"""The life of a process: listening, workers and the drain."""

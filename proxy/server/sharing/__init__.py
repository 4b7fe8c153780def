"""Sharing a server: what is running over all workers, and what each key has spent."""

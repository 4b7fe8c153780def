"""Counting reasoning as it streams, the rules that cut it, and the shortcut past them."""

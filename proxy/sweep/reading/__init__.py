"""From a file to prompts: its rows, what their columns mean, and their options."""

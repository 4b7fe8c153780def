"""The vocabulary that every layer shares: JSON, SSE, errors and events."""

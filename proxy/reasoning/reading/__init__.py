"""What a backend's chunks mean, and how a call ended."""

"""What thinkgate finds out about a backend, and remembers."""

"""What every HTML page shares: its frame, its look and its charts."""

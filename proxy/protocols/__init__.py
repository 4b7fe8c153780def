"""What clients speak. Each protocol reads a request and writes a reply."""

"""The HTTP plumbing that every route shares: the gate, bodies, headers and writing to the client."""

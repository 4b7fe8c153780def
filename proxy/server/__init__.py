"""The HTTP server side: routes, turns and the process."""

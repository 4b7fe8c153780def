"""The HTTP server side: routes, the exchange with a backend, and the process."""

"""The HTTP client side: connections, detection, routing and token counts."""

"""The Responses API, over HTTP and for the turns of a WebSocket."""

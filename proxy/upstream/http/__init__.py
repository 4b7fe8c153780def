"""The HTTP client. On this side, only this package touches aiohttp's internals."""

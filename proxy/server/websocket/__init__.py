"""Responses over WebSocket: the upgrade, the frames, and the turns that one socket carries."""

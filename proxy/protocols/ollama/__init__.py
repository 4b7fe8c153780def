"""Ollama's own API: /api/chat, /api/generate, and the routes that describe models."""

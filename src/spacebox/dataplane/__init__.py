"""Streams between clients and guests: SSE and WebSocket."""

"""The standalone server: the llama-style and OpenAI speech APIs, a WebSocket and a page, on one engine."""

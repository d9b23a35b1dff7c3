"""Answers quick HTTP requests below ASGI."""

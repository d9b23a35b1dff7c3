"""The HTTP transport: connections, the FastAPI app and its routes."""

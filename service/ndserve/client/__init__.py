"""Calls a server from Python, with neither onnxruntime nor a web framework imported."""

from ndserve.client._clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]

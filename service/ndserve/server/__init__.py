"""Serves many models. `pipeline.py` shows a request's whole way."""

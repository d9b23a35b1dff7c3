"""Admits a model's requests, batches them and counts them."""

"""Turns a model's files, or a Network, into a graph source and a card."""

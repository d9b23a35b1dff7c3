"""Holds `Model.backward` against DL4J's backward pass, and against differences of its outputs."""

"""Turns rows that come by column name into the arrays of a model."""

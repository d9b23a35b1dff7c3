"""Loaded models, their lifecycle, and the scheduling of their runs. No HTTP here."""

"""The repository of loaded models, and the scheduling of their runs. No HTTP here."""

"""Every layer against the NumPy reference. To cover a new layer, add a row under cases/."""

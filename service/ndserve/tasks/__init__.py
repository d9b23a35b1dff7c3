"""What a caller can ask of a model. Every transport and command goes through these."""

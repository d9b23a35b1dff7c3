"""The decoders that turn a detector's output into boxes."""

"""Pictures in, and boxes out."""

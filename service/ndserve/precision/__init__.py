"""Makes an int8 export from a float32 one, and measures what that gains and costs."""

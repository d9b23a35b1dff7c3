"""Records what DL4J's image loader makes of pictures, and compares ndserve with it."""

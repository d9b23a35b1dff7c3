"""The models that a worker holds, and how they follow the files on disk."""

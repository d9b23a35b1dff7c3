"""The `ndserve` command."""

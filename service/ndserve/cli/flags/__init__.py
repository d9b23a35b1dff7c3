"""The commands' arguments. They import little, so that `--help` is quick."""

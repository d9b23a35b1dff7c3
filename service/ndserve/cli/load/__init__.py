"""The load generator behind `ndserve load` and the load-test route."""

"""Why a model answered as it did. Each method yields the runs that it needs, and runs none."""

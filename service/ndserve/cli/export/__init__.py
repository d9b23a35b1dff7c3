"""`ndserve export`, with the calibration and the report of an int8 export."""

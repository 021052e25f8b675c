"""Arrow columns to the inputs of the towers. No Spark."""

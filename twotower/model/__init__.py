"""The towers, their loss and their training. No Spark: it runs on a bare GPU host."""

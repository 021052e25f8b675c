"""Training the towers: batches, loss, optimiser and checkpoints. No Spark.

`loop.train` is the entry point.
"""

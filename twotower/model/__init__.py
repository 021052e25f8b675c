"""The two towers and their files. `twotower.training` fits their weights. No Spark."""

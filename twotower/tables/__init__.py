"""Reads the user's input files into typed Arrow tables, with no need of Spark.

files.py lists a source's files, and formats/ turns each into batches of cells as they are stored.
values.py and times.py parse a column, by the schema that inference.py finds for it.
events.py and catalog.py say which column is read how, and reader.py runs them over the files.
"""

"""FAISS: choosing, building, tuning and searching the index."""

"""The Retriever over HTTP."""

"""Build the FAISS index, and measure its recall."""

from twotower.jobs.order import build

if __name__ == "__main__":
    build("index")

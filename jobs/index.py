"""Build the FAISS index, and measure its recall."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("index")

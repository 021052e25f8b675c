"""Train the ranker that reorders the towers' candidates."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("rank")

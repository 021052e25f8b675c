"""Count each item's frequency, for the logQ correction."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("count")

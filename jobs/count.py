"""Count each item's frequency, for the logQ correction."""

from twotower.jobs.order import build

if __name__ == "__main__":
    build("count")

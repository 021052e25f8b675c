"""Train the ranker that reorders the towers' candidates."""

from twotower.jobs.order import build

if __name__ == "__main__":
    build("rank")

"""Train the two towers."""

from twotower.jobs.order import build

if __name__ == "__main__":
    build("train")

"""Read the events and the catalogue into each user's sequence."""

from twotower.jobs.order import build

if __name__ == "__main__":
    build("prepare")

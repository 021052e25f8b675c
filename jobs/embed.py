"""Run the item tower over the whole catalogue."""

from twotower.jobs.order import build

if __name__ == "__main__":
    build("embed")

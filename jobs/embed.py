"""Run the item tower over the whole catalogue."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("embed")

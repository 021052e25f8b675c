"""Read the events and the catalogue into each user's sequence."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("prepare")

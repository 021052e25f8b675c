"""Train the two towers."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("train")

"""Write every user's recommendations from the live version."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("export")

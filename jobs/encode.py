"""Run the pretrained text and image encoders over the catalogue."""

from twotower.jobs.mailbox import main

if __name__ == "__main__":
    main("encode")

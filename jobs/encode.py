"""Run the pretrained text and image encoders over the catalogue."""

from twotower.jobs.order import build

if __name__ == "__main__":
    build("encode")

"""Release a version that was overtaken: re-embed the newest towers over the newest catalogue."""

from twotower.jobs.order import carry_out
from twotower.pipeline import release

if __name__ == "__main__":
    carry_out(lambda run, order: release(run, order.reason))

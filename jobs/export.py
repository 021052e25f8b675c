"""Write every user's recommendations from a version that just went live."""

from twotower.jobs.order import carry_out
from twotower.steps.export import export

if __name__ == "__main__":
    carry_out(lambda run, _: export(run))

"""What a task tells a job, and what the job answers.

Both lie in the store. So a driver on any machine needs no config file, and the task learns why a
job failed even where spark-submit passes on neither its output nor its exit status.
"""

import logging
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import BaseModel

from twotower.config import Config
from twotower.errors import InputError, RefusedError, TwoTowerError
from twotower.pipeline import run_step
from twotower.run import Run
from twotower.store.store import Store

# Trying again cannot help with these.
FINAL = (InputError, RefusedError)


class Order(BaseModel, frozen=True):
    config: Config
    version: str
    reason: str = ""
    """What the release log should say."""


class Reply(BaseModel, frozen=True):
    failure: str | None = None
    """The message of a final error. After any other error there is no reply."""


@dataclass(frozen=True)
class Mailbox:
    store: Store
    folder: str

    @property
    def address(self) -> list[str]:
        """The job's arguments."""
        return [self.store.location, self.folder]

    def order(self) -> Order:
        content = self.store.objects.get(f"{self.folder}/order.json")
        if content is None:
            raise TwoTowerError(
                f"{'/'.join(self.address)}: the driver finds no order here.\n"
                "It must see the same store as Airflow's workers."
            )
        return Order.model_validate_json(content)

    def answer(self, reply: Reply) -> None:
        self.store.objects.put(f"{self.folder}/reply.json", reply.model_dump_json().encode())

    def reply(self) -> Reply | None:
        content = self.store.objects.get(f"{self.folder}/reply.json")
        return Reply.model_validate_json(content) if content else None


@contextmanager
def posted(order: Order) -> Iterator[Mailbox]:
    """The task's side. Spark's properties stay out of the store, for they may hold secrets."""
    box = Mailbox(Store(order.config.store), f"runs/{order.version}/jobs/{uuid.uuid4().hex}")
    content = order.model_dump_json(exclude={"config": {"spark": {"conf"}}})
    box.store.objects.put(f"{box.folder}/order.json", content.encode())
    try:
        yield box
    finally:
        box.store.objects.delete_folder(box.folder)


def carry_out(work: Callable[[Run, Order], object]) -> None:
    """The job's side."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("twotower").setLevel(logging.INFO)
    location, folder = sys.argv[1:]
    box = Mailbox(Store(location), folder)
    try:
        order = box.order()
        work(Run(order.config, box.store.plan(order.version)), order)
    except TwoTowerError as error:
        print(f"twotower: {error}", file=sys.stderr)
        if isinstance(error, FINAL):
            box.answer(Reply(failure=str(error)))
        sys.exit(error.exit_status)
    box.answer(Reply())


def build(step: str) -> None:
    carry_out(lambda run, _: run_step(run, step))

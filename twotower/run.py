"""What a step is given: the plan, the store, Spark, and the sealed outputs before it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from twotower.config import Config, Settings
from twotower.errors import TwoTowerError
from twotower.spark import session
from twotower.store.checksums import digest
from twotower.store.folder import Folder
from twotower.store.records import Facts, Plan
from twotower.store.store import Store

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# What a step writes below this name in its folder becomes part of the version.
VERSION = "version"


def runs_folder(config: Config) -> Folder:
    """Apart for each store, so that projects which share a workdir never prune each other's."""
    return Folder(config.workdir) / "runs" / digest(config.store)[:8]


@dataclass
class Run:
    config: Config
    plan: Plan

    @property
    def settings(self) -> Settings:
        """The frozen settings. Steps build from these, never from today's config."""
        return self.plan.settings

    @cached_property
    def store(self) -> Store:
        return Store(self.config.store)

    @property
    def spark(self) -> "SparkSession":
        return session(self.config.spark, self.plan.input_bytes)

    @property
    def folder(self) -> Folder:
        """This run's place in the workdir. It outlives a failed attempt, as checkpoints must."""
        return runs_folder(self.config) / self.plan.version

    def output(self, step: str) -> Folder:
        return Folder(self.store.runs.seals(self.plan.version)[step].folder)

    def facts(self, step: str) -> Facts:
        return self.store.runs.seals(self.plan.version)[step].facts

    def parts(self) -> list[Folder]:
        """The sealed steps' shares of the version."""
        seals = self.store.runs.seals(self.plan.version).values()
        return [part for seal in seals if (part := Folder(seal.folder) / VERSION).exists()]

    def part(self, name: str) -> Folder:
        """A folder of the version being built, whichever step wrote it."""
        for part in self.parts():
            if (part / name).exists():
                return part / name
        raise TwoTowerError(f"{self.folder.url}: no sealed step holds {name}. Run the night again.")

    def parent_files(self) -> Path | None:
        """The parent version on local disk, verified."""
        return self.store.fetch(self.plan.parent)[0] if self.plan.parent else None

"""A store's versions: sealing, finding, verifying and deleting them, and what lies beside them."""

import math
import os
import re
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from twotower.columns import ColumnType
from twotower.config.section import resolve
from twotower.errors import DamagedError, InputError, MissingVersionError, TwoTowerError
from twotower.store import cache
from twotower.store.bucket import Bucket
from twotower.store.checksums import checksum
from twotower.store.disk import Disk
from twotower.store.log import Log
from twotower.store.objects import Listing
from twotower.version.files import FILTERS, MANIFEST, is_among
from twotower.version.manifest import FileEntry, Manifest, parse_manifest
from twotower.version.plan import Plan
from twotower.version.reports import Reports
from twotower.version.runs import VERSION_ID, Runs
from twotower.version.stats import Stats
from twotower.version.updates import Updates
from twotower.version.verdict import Verdict, parse_verdict

LARGE_BYTES = 4 << 20
UNUSABLE = (DamagedError, MissingVersionError)
"""Errors that are about one version. After any other, the store itself may be out of reach."""


class LocalVersion(NamedTuple):
    folder: Path
    manifest: Manifest


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        try:
            self.location = resolve(os.fspath(location), Path())
        except ValueError as error:
            raise InputError(f"The store's location: {error}.") from None
        self.objects = Bucket(self.location) if "://" in self.location else Disk(self.location)
        self.log = Log(self.objects)
        self.runs = Runs(self.objects)
        self.updates = Updates(self.objects)
        self.reports = Reports(self.objects)

    def live(self) -> str:
        """The live version, for callers that cannot do without one."""
        if live := self.log.live():
            return live
        raise InputError(
            f"{self.location}: nothing has been released yet. Run `twotower run` first."
        )

    def path(self, version: str) -> str:
        return f"{self.location}/versions/{version}"

    def names(self) -> list[str]:
        """Every version's name, half-written ones too."""
        return list(filter(VERSION_ID.fullmatch, self.objects.folders("versions")))

    def has(self, version: str) -> bool:
        return self._manifest_bytes(version) is not None

    def plan(self, version: str) -> Plan:
        """The plan of a version, sealed or still being built."""
        if not self.has(version) and (plan := self.runs.plan(version)):
            return plan
        return self.manifest(version).plan

    def plan_if_usable(self, version: str | None) -> Plan | None:
        """For the live version, which must not stand in the way of its successor if damaged."""
        with suppress(*UNUSABLE):
            return self.manifest(version).plan if version else None
        return None

    def filter_types(self, version: str) -> dict[str, ColumnType]:
        """The type with which each filter column is served."""
        manifest = self.manifest(version)
        types = manifest.stats.prepare.catalog.filter_types
        if manifest.format == 1:  # whose manifest does not say what a column of lists holds
            from twotower.version.filter_columns import read_values, type_of

            folder = self.fetch(version, [FILTERS]).folder
            for number, name in enumerate(manifest.plan.spec.filters):
                if name not in types and (found := type_of(read_values(folder, number, 1))):
                    types[name] = found
        return types

    def _manifest_bytes(self, version: str) -> bytes | None:
        if not re.fullmatch(r"[\w-]{1,100}", version, re.ASCII):
            return None
        return self.objects.get(f"versions/{version}/{MANIFEST}")

    def manifest(self, version: str) -> Manifest:
        content = self._manifest_bytes(version)
        if content is None:
            raise MissingVersionError(
                f"{self.location} has no version {version!r}. `twotower status` lists them."
            )
        manifest = parse_manifest(content, self.path(version))
        if manifest is None or manifest.plan.version != version:
            raise self._damaged(version, [MANIFEST])
        return manifest

    def publish(
        self, plan: Plan, files: Mapping[str, Path], stats: Stats, seconds: dict[str, float]
    ) -> None:
        """Copy a version's files in, then seal it with the manifest."""

        def copy(name: str) -> FileEntry:
            self.objects.put(f"versions/{plan.version}/{name}", files[name])
            return FileEntry(files[name].stat().st_size, checksum(files[name]))

        with ThreadPoolExecutor(4) as pool:
            entries = dict(zip(files, pool.map(copy, files), strict=True))
        manifest = Manifest(plan=plan, files=entries, stats=stats, seconds=seconds)
        self.objects.create(f"versions/{plan.version}/{MANIFEST}", manifest.to_bytes())

    def fetch(
        self, version: str, only: Collection[str] | None = None, by_size: bool = False
    ) -> LocalVersion:
        """Bring the version to local disk and verify it: whole, or `only` some names of `files`.

        `by_size` reads no large file that is here already, for work that must not grow with it.
        """
        manifest = self.manifest(version)
        wanted, trusted = _entries(manifest, only), LARGE_BYTES if by_size else math.inf
        if isinstance(self.objects, Bucket):
            with cache.locked_copy(self.location, version) as folder:
                if wrong := _wrong_files(folder, wanted, trusted):
                    _download(self.objects, version, wrong, folder)
                    wrong = _wrong_files(folder, {name: wanted[name] for name in wrong})
        else:
            folder = Path(self.path(version))
            wrong = _wrong_files(folder, wanted, trusted)
        if wrong:
            raise self._damaged(version, wrong)
        return LocalVersion(folder, manifest)

    def check(self, version: str, only: Collection[str] | None = None) -> Manifest:
        """Verify as much as needs no download: checksums on disk, sizes in an object store."""
        if isinstance(self.objects, Disk):
            return self.fetch(version, only).manifest
        return self.check_sizes(version, only)

    def check_sizes(self, version: str, only: Collection[str] | None = None) -> Manifest:
        """Verify that the files are there and of the right size. It reads none of them."""
        manifest, found = self.manifest(version), self.objects.listing(f"versions/{version}")
        if wrong := [
            name
            for name, entry in _entries(manifest, only).items()
            if name not in found or found[name].size != entry.size
        ]:
            raise self._damaged(version, wrong)
        return manifest

    def _damaged(self, version: str, names: list[str]) -> DamagedError:
        return DamagedError(
            f"{self.path(version)} is damaged: {', '.join(names[:5])} "
            "is missing, changed, or from another version.\n"
            "Restore the version from a backup, or use another one."
        )

    def verdict(self, version: str) -> Verdict | None:
        """A damaged verdict counts as none, so the version is judged again."""
        return parse_verdict(self.objects.get(f"verdicts/{version}.json") or b"")

    def verdict_files(self) -> Listing:
        """The size and time of each verdict, by its version."""
        listing = self.objects.listing("verdicts")
        return {name.removesuffix(".json"): info for name, info in listing.items()}

    def verdicts_since(self, moment: datetime) -> list[Verdict]:
        names = [name for name, info in self.verdict_files().items() if info.modified >= moment]
        return list(filter(None, map(self.verdict, names)))

    def put_verdict(self, verdict: Verdict) -> None:
        content = verdict.model_dump_json(indent=1).encode()
        self.objects.put(f"verdicts/{verdict.version}.json", content)

    def report_path(self, version: str) -> str:
        return self.reports.path(version)

    def was_pruned(self, version: str) -> bool:
        # The log first: prune drops its claim there only after it has left a tombstone.
        claimed = self.log.head().being_pruned
        return version in claimed or self.objects.get(f"pruned/{version}") is not None

    def delete(self, version: str) -> None:
        """Delete a version that prune has claimed. Its tombstone keeps the name from reuse."""
        self.objects.put(f"pruned/{version}", b"")
        self.objects.delete(f"versions/{version}/{MANIFEST}")
        self.objects.delete(f"verdicts/{version}.json")
        self.reports.delete(version)
        self.objects.delete_folder(f"versions/{version}")
        if isinstance(self.objects, Bucket):
            cache.delete_copy(self.location, version)


def _entries(manifest: Manifest, only: Collection[str] | None) -> dict[str, FileEntry]:
    return {n: entry for n, entry in manifest.files.items() if only is None or is_among(n, only)}


def _download(bucket: Bucket, version: str, names: list[str], folder: Path) -> None:
    def download(name: str) -> None:
        (folder / name).unlink(missing_ok=True)  # never write into a file that is mapped
        bucket.download(f"versions/{version}/{name}", folder / name)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(download, names))


def _wrong_files(
    folder: Path, entries: Mapping[str, FileEntry], trusted_bytes: float = math.inf
) -> list[str]:
    def is_wrong(name: str) -> bool:
        try:
            if entries[name].size > trusted_bytes:
                return (folder / name).stat().st_size != entries[name].size
            return checksum(folder / name) != entries[name].checksum
        except FileNotFoundError:
            return True
        except OSError as error:
            raise TwoTowerError(f"{folder / name}: {error.strerror}.") from error

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(is_wrong, entries))
    return [name for name, wrong in zip(entries, results, strict=True) if wrong]

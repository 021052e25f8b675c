"""Versions: sealing, finding, verifying and deleting them, and what lies beside them."""

import json
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError

from twotower.config.section import resolve
from twotower.errors import DamagedError, InputError, TwoTowerError
from twotower.store.bucket import Bucket
from twotower.store.cache import cached
from twotower.store.checksums import checksum, digest
from twotower.store.disk import Disk
from twotower.store.log import Log
from twotower.store.records import FORMAT, VERSION_ID, Manifest, Plan, Seal, Verdict
from twotower.store.runs import Runs


class MissingVersionError(InputError):
    """The store has no sealed version of that name."""


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        try:
            self.location = resolve(os.fspath(location), Path())
        except ValueError as error:
            raise InputError(f"The store's location: {error}.") from None
        self.objects = Bucket(self.location) if "://" in self.location else Disk(self.location)
        self.log = Log(self.objects)
        self.runs = Runs(self.objects)

    def live(self) -> str:
        """The live version, for what cannot do without one."""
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

    def _manifest_bytes(self, version: str) -> bytes | None:
        if not re.fullmatch(r"[\w-]{1,100}", version, re.ASCII):
            return None
        return self.objects.get(f"versions/{version}/manifest.json")

    def manifest(self, version: str) -> Manifest:
        content = self._manifest_bytes(version)
        if content is None:
            raise MissingVersionError(
                f"{self.location} has no version {version!r}. `twotower status` lists them."
            )
        try:
            body = json.loads(content)
            if body["format"] > FORMAT:
                raise TwoTowerError(
                    f"{self.path(version)} has format {body['format']}, and this twotower reads "
                    f"formats up to {FORMAT}. Upgrade twotower."
                )
            if body.pop("checksum") == digest(body) and body["plan"]["version"] == version:
                return Manifest.model_validate(body)
        except (ValueError, KeyError, TypeError):
            pass
        raise self._damaged(version, ["manifest.json"])

    def publish(self, plan: Plan, files: Mapping[str, Path], seals: Mapping[str, Seal]) -> None:
        """Copy a version's files in, then seal it with the manifest."""

        def copy(name: str) -> tuple[int, str]:
            self.objects.put(f"versions/{plan.version}/{name}", files[name])
            return files[name].stat().st_size, checksum(files[name])

        with ThreadPoolExecutor(4) as pool:
            listing = dict(zip(files, pool.map(copy, files), strict=True))
        manifest = Manifest(
            plan=plan,
            files=listing,
            facts={step: seal.facts for step, seal in seals.items()},
            seconds={step: seal.seconds for step, seal in seals.items()},
        )
        body = json.loads(manifest.model_dump_json())
        content = json.dumps(body | {"checksum": digest(body)}, indent=1).encode()
        self.objects.create(f"versions/{plan.version}/manifest.json", content)

    def fetch(self, version: str) -> tuple[Path, Manifest]:
        """Return the version's folder on local disk, with every file verified."""
        manifest = self.manifest(version)
        if self.objects.root:
            folder = Path(self.path(version))
            wrong = _wrong_files(folder, manifest)
        else:
            with cached(self.location, version) as folder:
                if wrong := _wrong_files(folder, manifest):
                    self._download(version, wrong, folder)
                    wrong = _wrong_files(folder, manifest)
        if wrong:
            raise self._damaged(version, wrong)
        return folder, manifest

    def _download(self, version: str, names: list[str], folder: Path) -> None:
        def download(name: str) -> None:
            (folder / name).unlink(missing_ok=True)  # never write into a file that is mapped
            assert isinstance(self.objects, Bucket)
            self.objects.download(f"versions/{version}/{name}", folder / name)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(download, names))

    def check(self, version: str) -> Manifest:
        """Verify as much as needs no download: checksums on disk, sizes in an object store."""
        if self.objects.root:
            return self.fetch(version)[1]
        manifest = self.manifest(version)
        sizes = {n: size for n, (size, _) in self.objects.listing(f"versions/{version}").items()}
        if wrong := [name for name, (size, _) in manifest.files.items() if sizes.get(name) != size]:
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
        with suppress(ValidationError):
            return Verdict.model_validate_json(self.objects.get(f"verdicts/{version}.json") or b"")
        return None

    def verdicts_since(self, moment: datetime) -> list[Verdict]:
        listing = self.objects.listing("verdicts")
        names = [name.removesuffix(".json") for name, (_, at) in listing.items() if at >= moment]
        return [verdict for name in names if (verdict := self.verdict(name))]

    def put_verdict(self, verdict: Verdict) -> None:
        content = verdict.model_dump_json(indent=1).encode()
        self.objects.put(f"verdicts/{verdict.version}.json", content)

    def report_path(self, version: str) -> str:
        return f"{self.location}/reports/{version}.html"

    def report(self, version: str) -> bytes:
        content = self.objects.get(f"reports/{version}.html")
        if content is None:
            raise DamagedError(f"{self.report_path(version)} is missing.")
        return content

    def put_report(self, version: str, page: str) -> None:
        self.objects.put(f"reports/{version}.html", page.encode())

    def was_pruned(self, version: str) -> bool:
        doomed = self.log.head().doomed  # read first: a claim is dropped once it has a tombstone
        return version in doomed or self.objects.get(f"pruned/{version}") is not None

    def delete(self, version: str) -> None:
        """Delete a version that the log has doomed. The tombstone keeps its name from reuse."""
        self.objects.put(f"pruned/{version}", b"")
        self.objects.delete(f"versions/{version}/manifest.json")
        self.objects.delete(f"verdicts/{version}.json")
        self.objects.delete(f"reports/{version}.html")
        self.objects.delete_folder(f"versions/{version}")


def _wrong_files(folder: Path, manifest: Manifest) -> list[str]:
    def is_wrong(name: str) -> bool:
        try:
            return checksum(folder / name) != manifest.files[name][1]
        except FileNotFoundError:
            return True
        except OSError as error:
            raise TwoTowerError(f"{folder / name}: {error.strerror}.") from error

    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(is_wrong, manifest.files))
    return [name for name, wrong in zip(manifest.files, verdicts, strict=True) if wrong]

"""The store's folder `reports/`. All of it is made from the rest of the store."""

from twotower.store.objects import Objects

INDEX = "index"
"""The name of the page that lists the versions. Every other page has its version's name."""


class Reports:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def path(self, name: str) -> str:
        return f"{self._objects.location}/reports/{name}.html"

    def names(self) -> set[str]:
        files = self._objects.listing("reports")
        return {name.removesuffix(".html") for name in files if name.endswith(".html")}

    def page(self, name: str) -> bytes | None:
        return self._objects.get(f"reports/{name}.html")

    def put_page(self, name: str, page: str) -> None:
        self._objects.put(f"reports/{name}.html", page.encode())

    def overview(self) -> bytes | None:
        """What the pages said when they were last written."""
        return self._objects.get("reports/overview.json")

    def put_overview(self, content: bytes) -> None:
        self._objects.put("reports/overview.json", content)

    def changes(self, version: str) -> bytes | None:
        """What a re-embed added and removed."""
        return self._objects.get(f"reports/{version}.changes.json")

    def put_changes(self, version: str, content: bytes) -> None:
        self._objects.put(f"reports/{version}.changes.json", content)

    def delete(self, version: str) -> None:
        self._objects.delete(f"reports/{version}.html")
        self._objects.delete(f"reports/{version}.changes.json")

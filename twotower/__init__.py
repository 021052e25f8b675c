"""Two-tower retrieval, built nightly and released atomically."""

from typing import TYPE_CHECKING, Any

from twotower.errors import TwoTowerError

if TYPE_CHECKING:
    from twotower.serving.retriever import Retriever

__all__ = ["Retriever", "TwoTowerError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help`, `status` and DAG parsing do not load torch.
    if name == "Retriever":
        from twotower.serving.retriever import Retriever

        return Retriever
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

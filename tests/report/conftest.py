import pytest

from tests.report.shop import Shop
from twotower.version.store import Store


@pytest.fixture
def shop(tmp_path):
    return Shop(Store(tmp_path / "store"), tmp_path)

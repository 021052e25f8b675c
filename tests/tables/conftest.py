import pytest

from tests.tables.reading import Reader


@pytest.fixture
def read():
    return Reader()

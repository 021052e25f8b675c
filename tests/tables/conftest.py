import pytest

from tests.tables.reading import Reader


@pytest.fixture
def read(spark, tmp_path_factory):
    yield Reader(spark, tmp_path_factory.mktemp("scratch"))
    spark.catalog.clearCache()

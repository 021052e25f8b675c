import json
import tarfile
from pathlib import Path

from twotower.index.record import IndexRecord
from twotower.version.files import INDEX_RECORD

FIXTURE = Path(__file__).parents[1] / "formats" / "format-1.tar.gz"


def test_index_json_is_written_with_the_keys_of_format_1():
    with tarfile.open(FIXTURE) as archive:
        name = next(name for name in archive.getnames() if name.endswith(INDEX_RECORD))
        stored = json.load(archive.extractfile(name))
    record = IndexRecord.model_validate(stored)
    assert record.budget.oversampling == stored["effort"]["spare"]
    assert json.loads(record.model_dump_json()) == stored

"""Arrow files that readers map instead of loading."""

from pathlib import Path

import pyarrow as pa


def write_table(file: Path, table: pa.Table) -> None:
    """As one batch, so that every column can be read back as one array."""
    large = pa.schema(
        field.with_type(pa.large_string())
        if field.type == pa.string() and table[field.name].nbytes >= 2**31
        else field
        for field in table.schema
    )
    columns = [column.combine_chunks() for column in table.cast(large).columns]
    with pa.ipc.new_file(str(file), large) as writer:
        writer.write_batch(pa.record_batch(columns, schema=large))


def map_batches(file: Path) -> list[pa.RecordBatch]:
    with pa.memory_map(str(file)) as pages:
        reader = pa.ipc.open_file(pages)
        return [reader.get_batch(number) for number in range(reader.num_record_batches)]

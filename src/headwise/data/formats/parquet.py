"""Parquet, whose columns keep their Arrow types."""

from collections.abc import Iterator

from headwise.data.formats.source import BLOCK_BYTES, Source, check_unpacked
from headwise.data.table import CHUNK_ROWS, Table, from_arrow
from headwise.errors import InputError


def parquet_chunks(source: Source) -> Iterator[Table]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with source.path.open("rb") as file:
            parquet, done = pq.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False), 0
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            unpacked = sum(group.total_byte_size for group in groups)
            check_unpacked(source, source.path.stat().st_size, unpacked)
            for batch in parquet.iter_batches(CHUNK_ROWS, use_threads=False):
                yield from_arrow(source.name, batch, done)
                done += len(batch)
            if not done:
                yield from_arrow(source.name, parquet.schema_arrow.empty_table())
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {source.name} as Parquet: {error}") from None

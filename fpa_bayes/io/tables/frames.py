"""DataFrames and Parquet files, whose cells have types already."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fpa_bayes.data.limits import check_limit
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import BATCH_ROWS, Batch, Batches
from fpa_bayes.io.tables.columns import Columns


def read_frame(frame: pd.DataFrame, columns: Columns) -> Batches:
    check_limit("lines or rows", len(frame))
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    numbered = frame.index.dtype.kind in "iu" and not levels and not frame.index.hasnans
    rows = frame.index.to_numpy() if numbered else np.arange(len(frame))
    if levels:
        frame = frame.reset_index(levels)
    places = columns.find(list(frame.columns))
    for start in range(0, len(frame), BATCH_ROWS):
        part = slice(start, start + BATCH_ROWS)
        yield Batch({ours: frame.iloc[part, place] for ours, place in places.items()}, rows[part])


def read_parquet(path: Path, columns: Columns) -> Batches:
    try:
        with path.open("rb") as file:
            yield from _parquet_batches(pa.PythonFile(file), columns)
    except (FpaError, PermissionError):
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FpaError(f"it is cut off, damaged or not Parquet ({error})") from None


def _parquet_batches(source: pa.NativeFile, columns: Columns) -> Batches:
    metadata = pq.read_metadata(source)
    schema = pq.ParquetFile(source, metadata=metadata).schema_arrow
    names = {ours: schema.names[place] for ours, place in columns.find(schema.names).items()}
    _check_size(metadata, list(names.values()))
    # As a dictionary, a long text that many rows share is unpacked once.
    plain = [name for name in names.values() if not pa.types.is_dictionary(schema.field(name).type)]
    file = pq.ParquetFile(source, metadata=metadata, read_dictionary=plain)
    start = 0
    for part in file.iter_batches(BATCH_ROWS, columns=list(names.values()), use_threads=False):
        part.validate(full=True)
        cells = {
            ours: part[name].to_pandas(integer_object_nulls=True) for ours, name in names.items()
        }
        yield Batch(cells, np.arange(start, start + len(part)))
        start += len(part)


def _check_size(metadata: pq.FileMetaData, names: list[str]) -> None:
    check_limit("lines or rows", metadata.num_rows)
    places = {metadata.schema.column(place).path: place for place in range(metadata.num_columns)}
    size = 0
    for name in names:
        if name not in places or metadata.schema.column(places[name]).max_repetition_level:
            raise FpaError(f"the column {name!r} is nested; a row must hold one value of it")
        size += metadata.schema.column(places[name]).length * metadata.num_rows
    # Not by column: pyarrow aborts the process when it is asked about a damaged column chunk.
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        size += group.total_byte_size
        check_limit("bytes in one line", group.total_byte_size // max(group.num_rows, 1))
    check_limit("bytes", size)

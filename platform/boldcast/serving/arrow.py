"""Arrays as Arrow: a column of equal-length lists is a matrix."""

import struct

import numpy as np
import pyarrow as pa

from boldcast.errors import InputError
from boldcast.serving.refusals import Malformed, Unsupported, check_values

ARROW = "application/vnd.apache.arrow.stream"


def read_matrices(body: bytes) -> dict[str, np.ndarray]:
    """Return each column of an uncompressed Arrow stream as an array of shape (rows, values)."""
    try:
        reader = pa.ipc.open_stream(body)
        for field in reader.schema:
            _require_numbers(field)
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(body))):
            raise Unsupported("the Arrow data is compressed, which hides its size; send it uncompressed")
        table = reader.read_all()
        table.validate(full=True)
        return {name: _matrix(name, column) for name, column in zip(table.column_names, table.columns, strict=True)}
    except (pa.ArrowException, OSError, UnicodeError, struct.error) as error:
        raise Malformed(f"the body is not an Arrow stream ({error}); write it with pyarrow.ipc.new_stream") from None


def matrix_table(name: str, values: np.ndarray) -> pa.Table:
    """Return a table whose one column holds `values`, of shape (rows, values), as a list in each row."""
    return pa.table({name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])})


def write_table(table: pa.Table, metadata: dict[str, str]) -> bytes:
    """Return the table as an Arrow stream with this metadata."""
    sink, table = pa.BufferOutputStream(), table.replace_schema_metadata(metadata)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _require_numbers(field: pa.Field) -> None:
    kind = field.type.value_type if _is_list(field.type) else field.type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        raise InputError(f"column '{field.name}' holds {field.type}; send numbers, as one list per row")


def _is_compressed(message: pa.ipc.Message) -> bool:
    """Pyarrow does not say, so this reads the flatbuffer: field 2 is the batch, whose field 3 is a codec."""
    if message.type != "record batch":
        return message.type != "schema"
    data = message.metadata

    def number(kind: str, at: int) -> int:
        return struct.unpack_from(kind, data, at)[0]

    def offset(table: int, field: int) -> int:
        index = table - number("<i", table)
        return number("<H", index + 4 + 2 * field) if 4 + 2 * field < number("<H", index) else 0

    header = number("<I", 0) + offset(number("<I", 0), 2)
    return offset(header + number("<I", header), 3) != 0


def _matrix(name: str, chunks: pa.ChunkedArray) -> np.ndarray:
    check_values(len(chunks), f"column '{name}'")
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    if not _is_list(column.type):
        return column.to_numpy(zero_copy_only=False)[:, None]
    lengths = column.value_lengths().to_numpy(zero_copy_only=False)
    if column.null_count or not len(column) or (lengths != lengths[0]).any():
        raise InputError(f"column '{name}' is empty or has rows of different lengths; give rows of one length")
    check_values(len(values := column.flatten()), f"column '{name}'")
    return values.to_numpy(zero_copy_only=False).reshape(len(column), int(lengths[0]))

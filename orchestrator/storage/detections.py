"""A trial's detections on the validation split, as a Parquet file with a row for each box."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nets.errors import InputError
from nets.evaluation.detections import Detections
from nets.files import atomic

FORMAT = b"1"
CORNERS = ("x1", "y1", "x2", "y2")


def save_detections(path: Path, found: Detections, validation: str) -> None:
    """`validation` is the digest of the split whose images `found.image` counts."""
    numbers = dict(zip(CORNERS, found.boxes.T, strict=True)) | {"score": found.scores}
    columns = {"image": found.image.astype(np.int32), "label": found.labels.astype(np.int32)}
    columns |= {name: values.astype(np.float32) for name, values in numbers.items()}
    table = pa.table(columns, metadata={"format": FORMAT, "validation": validation})
    with atomic(path) as partial:
        pq.write_table(
            table,
            partial,
            compression="zstd",
            use_dictionary=["image", "label"],
            use_byte_stream_split=list(numbers),
        )


def load_detections(path: Path, validation: str) -> Detections | None:
    """None if there are none of that split."""
    if not path.is_file():
        return None
    try:
        with pq.ParquetFile(path) as file:
            table = file.read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not readable as saved detections ({error}).") from None
    stamp = table.schema.metadata or {}
    if stamp.get(b"format") != FORMAT:
        raise InputError(f"{path}: written by a newer release. Upgrade to read it.")
    if stamp[b"validation"].decode() != validation:
        return None
    return Detections(
        image=table["image"].to_numpy().astype(np.int64),
        labels=table["label"].to_numpy().astype(np.int64),
        boxes=np.column_stack([table[name].to_numpy() for name in CORNERS]),
        scores=table["score"].to_numpy(),
    )

"""Writes record files of every format, with their makers' libraries where there is one."""

import io
import json
import struct
import tarfile

import google_crc32c
import pyarrow
import pyarrow.parquet
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.proto import tf_example_pb2

from echo_bench.data.intake import Intake
from echo_bench.data.records.files import find_records

SUFFIXES = ("tfrecord", "array_record", "tar", "parquet")
_IN_TAR = {"image": "jpg", "label": "cls", "text": "txt"}


def found_in(place):
    return find_records(Intake("records", "records").open(str(place)))


def example(row):
    message = tf_example_pb2.Example()
    for name, value in row.items():
        feature = message.features.feature[name]
        if isinstance(value, int):
            feature.int64_list.value.append(value)
        else:
            feature.bytes_list.value.append(as_bytes(value))
    return message.SerializeToString()


def as_bytes(value):
    return value if isinstance(value, bytes) else str(value).encode()


def framed(content):
    """A TFRecord. tests/peers compares this with TensorFlow's writer."""

    def checked(part):
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(content))) + checked(content)


def write(path, rows, group=1, classes=None):
    """`rows` are dicts of bytes, text and whole numbers. The name's end gives the format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if "tfrecord" in path.suffix:
        path.write_bytes(b"".join(framed(example(row)) for row in rows))
    elif "array_record" in path.suffix:
        writer = ArrayRecordWriter(str(path), f"group_size:{group}")
        for row in rows:
            writer.write(example(row))
        writer.close()
    elif path.suffix == ".tar":
        with tarfile.open(path, "w") as tar:
            for number, row in enumerate(rows):
                for name, value in row.items():
                    member = tarfile.TarInfo(f"{number:06d}.{_IN_TAR.get(name, name)}")
                    member.size = len(as_bytes(value))
                    tar.addfile(member, io.BytesIO(as_bytes(value)))
    else:
        rows = [
            x | {"image": {"bytes": x["image"], "path": ""}} if "image" in x else x for x in rows
        ]
        table = pyarrow.Table.from_pylist(rows)
        if classes:
            features = {"label": {"names": classes, "_type": "ClassLabel"}}
            described = json.dumps({"info": {"features": features}})
            table = table.replace_schema_metadata({"huggingface": described})
        pyarrow.parquet.write_table(table, path, row_group_size=max(group, 5))
    return path


def write_split(folder, suffix, rows, files=3, split="train", **options):
    size = -(-len(rows) // files)
    for n in range(files):
        path = folder / f"{split}-{n:05d}-of-{files:05d}.{suffix}"
        write(path, rows[n * size : (n + 1) * size], **options)
    return folder

"""Parses `tf.train.Example`, the usual record of TFRecord and ArrayRecord, without TensorFlow."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message, message_factory

from echo_bench.data.records.file import Record

_Field = descriptor_pb2.FieldDescriptorProto
# Each message's fields, numbered from 1, with their types. Any field may be read as repeated.
_MESSAGES: dict[str, dict[str, Any]] = {
    "Example": {"features": "Features"},
    "Features": {"entries": "Entry"},
    "Entry": {"name": _Field.TYPE_STRING, "feature": "Feature"},
    "Feature": {"bytes": "Bytes", "floats": "Floats", "integers": "Integers"},
    "Bytes": {"values": _Field.TYPE_BYTES},
    "Floats": {"values": _Field.TYPE_FLOAT},
    "Integers": {"values": _Field.TYPE_INT64},
}
_REPEATED = ("entries", "values")


def parse_example(content: bytes) -> Record:
    """A feature with one value is that value, and any other is a list."""
    try:
        example = _example_class().FromString(content)
    except message.DecodeError as error:
        raise ValueError("it is not a tf.train.Example") from error
    record = {}
    for entry in example.features.entries:
        kinds = entry.feature
        values = kinds.bytes.values or kinds.integers.values or kinds.floats.values
        record[entry.name] = values[0] if len(values) == 1 else list(values)
    return record


@cache
def _example_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tf", syntax="proto3")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            label = _Field.LABEL_REPEATED if field in _REPEATED else _Field.LABEL_OPTIONAL
            typed = {"type_name": f".tf.{kind}"} if kind in _MESSAGES else {"type": kind}
            described.field.add(name=field, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["tf.Example"]

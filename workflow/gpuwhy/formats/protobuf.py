"""Message classes for protocol buffers, declared in Python so that no generated code is needed."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory


def message_classes(schema: Mapping[str, Mapping[str, tuple[int, str]]]) -> dict[str, Any]:
    """Each field has its number and its type, as a .proto file writes them: `(2, "repeated int64")`."""
    file = descriptor_pb2.FileDescriptorProto(name=next(iter(schema)))
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field, (number, declared) in fields.items():
            label, _, kind = declared.rpartition(" ")
            typed = {"type_name": kind} if kind in schema else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, label=f"LABEL_{label.upper() or 'OPTIONAL'}", **typed)
    return dict(message_factory.GetMessages([file]))

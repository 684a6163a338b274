"""What ordinary Python functions return, in the types that can travel."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import uuid
from collections.abc import Mapping, Set, ValuesView


def plain(value: object) -> object:
    """Leaves alone what it does not know, for the encoder to take or refuse."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if isinstance(value, Mapping):
        return {key if isinstance(key, tuple) else plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, Set, ValuesView)):
        return [plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (decimal.Decimal, uuid.UUID)):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):  # pydantic's models, without importing it
        return plain(value.model_dump())
    return value

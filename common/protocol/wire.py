"""Records as bytes: one line of JSON, then its arrays as safetensors. Nothing is pickled."""

import json
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field, TypeAdapter
from safetensors import SafetensorError

from common.limits import MAX_MESSAGE_BYTES
from common.protocol.replies import Reply
from common.protocol.requests import Request
from common.record import Array

# Names from data are stripped, so none of them can be mistaken for this key.
_ARRAY = " array"

REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="type")])
REPLY: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="type")])


class MalformedError(ValueError):
    """Bytes that are not the record they should be."""


def encode(record: BaseModel) -> bytes:
    arrays: dict[str, Array] = {}

    def set_aside(array: Array) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.ascontiguousarray(array)
        return {_ARRAY: name}

    header = json.dumps(record.model_dump(), default=set_aside, separators=(",", ":"))
    return b"\n".join([header.encode(), safetensors.numpy.save(arrays)])


def decode[T](payload: bytes, expected: TypeAdapter[T], limit: int | None = MAX_MESSAGE_BYTES) -> T:
    if limit and len(payload) > limit:
        raise MalformedError(f"larger than {limit:,} bytes")
    header, _, body = payload.partition(b"\n")

    def put_back(fields: dict[str, Any]) -> Any:
        return arrays[fields[_ARRAY]] if _ARRAY in fields else fields

    try:
        arrays = safetensors.numpy.load(body)
        return expected.validate_python(json.loads(header, object_hook=put_back))
    except (ValueError, TypeError, KeyError, RecursionError, SafetensorError) as error:
        raise MalformedError("malformed") from error

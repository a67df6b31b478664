"""A payload inside a Flower message."""

from flwr.app import ConfigRecord, RecordDict

MESSAGE_TYPE = "train"
INVALID_BUNDLE_CODE = 7  # Flower's `ErrorCode.INVALID_FAB`, which is not public


def wrap(payload: bytes) -> RecordDict:
    return RecordDict({"fedlantern": ConfigRecord({"payload": payload})})


def unwrap(content: RecordDict) -> bytes:
    """The payload; empty, which no decoder accepts, if the message holds something else."""
    payload = content.config_records.get("fedlantern", ConfigRecord()).get("payload")
    return payload if isinstance(payload, bytes) else b""

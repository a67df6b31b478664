import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from common.learning.weights import Weights
from common.modalities.profile import Profile
from common.protocol import wire
from common.protocol.replies import Status, Update

STATUS = Status(labels=9, trainable=9, waiting=0, room=4)


@given(arrays(np.float32, st.integers(0, 50)))
def test_arrays_survive_bit_for_bit(values):
    sent = Update(status=STATUS, weights=Weights(parameters=values, buffers=values[::2]))
    received = wire.decode(wire.encode(sent), wire.REPLY)
    assert received.status == STATUS
    assert received.weights.parameters.tobytes() == values.tobytes()
    assert received.weights.buffers.tobytes() == values[::2].tobytes()


@given(st.dictionaries(st.text().map(str.strip), st.integers(0, 99)))
def test_any_name_survives(words):
    sent = Profile(site="a", rows=9, classes=list(words), words=list(words))
    assert wire.decode(wire.encode(sent), wire.REPLY) == sent


@given(st.data())
def test_a_cut_message_is_refused(data):
    whole = wire.encode(Update(status=STATUS, vector=np.arange(9)))
    with pytest.raises(wire.MalformedError):
        wire.decode(whole[: data.draw(st.integers(0, len(whole) - 1))], wire.REPLY)


def test_deep_nesting_and_extra_fields_and_great_size_are_refused():
    header, _, body = wire.encode(STATUS).partition(b"\n")
    for bad in (b"[" * 100_000, header[:-1] + b',"row":"secret"}'):
        with pytest.raises(wire.MalformedError):
            wire.decode(bad + b"\n" + body, wire.REPLY)
    with pytest.raises(wire.MalformedError, match="larger than 10 bytes"):
        wire.decode(wire.encode(STATUS), wire.REPLY, limit=10)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.protocol.artifact import compress, expand
from common.protocol.wire import MalformedError


def test_keeps_the_largest_with_their_signs():
    attributions = np.array([[0.1, -0.508, 0.252, 0.14], [0, 0, 0, 0]])
    restored = expand(compress(attributions, k=2), (2, 4))
    np.testing.assert_allclose(restored, [[0, -0.508, 0.252, 0], [0, 0, 0, 0]], atol=1e-6)


@given(st.integers(1, 6), st.integers(1, 300), st.integers(1, 50), st.integers(0, 999))
def test_round_trip_is_within_half_a_level(classes, features, k, seed):
    values = np.random.default_rng(seed).normal(size=(classes, features))
    values /= np.abs(values).sum(axis=1, keepdims=True)
    restored = expand(compress(values, k), values.shape)
    for row, back in zip(values, restored, strict=True):
        top = np.argsort(-np.abs(row))[:k]
        assert not np.delete(back, top).any()
        np.testing.assert_allclose(back[top], row[top], atol=np.abs(row).max() / 254 + 1e-6)


def test_a_sender_cannot_exceed_the_norm_bound():
    loud = compress(np.ones((1, 100)), 100).model_copy(update={"scales": np.float32([1])})
    assert np.linalg.norm(expand(loud, (1, 100))) == pytest.approx(1)


@pytest.mark.parametrize(
    "change",
    [
        {"scales": np.float32([np.nan])},
        {"scales": np.float32([0.1, 0.1])},
        {"levels": np.uint8([1, 2, 3])},
        {"levels": compress(np.ones((1, 10**6)), 1).levels},
    ],
)
def test_refuses_a_bad_artifact(change):
    with pytest.raises(MalformedError):
        expand(compress(np.ones((1, 4)) / 4, 4).model_copy(update=change), (1, 4))

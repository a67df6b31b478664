"""The primitives of secure aggregation (Bonawitz et al. 2017; Bell et al. 2020).

Keys are agreed by X25519 and HKDF, masks are ChaCha20's key stream, and secrets are split by
Shamir's scheme. All keys and secrets are 32 bytes.
"""

from collections.abc import Mapping

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from common.record import Array
from common.study.privacy import SECURE_FROM

SECRET_BYTES = 32


def shares_needed(holders: int) -> int:
    """A majority, so that no two sets of holders can be asked for different secrets."""
    return max(holders // 2 + 1, SECURE_FROM)


def public_key(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def agree(private: bytes, public: bytes, purpose: str) -> bytes:
    own, other = (
        X25519PrivateKey.from_private_bytes(private),
        X25519PublicKey.from_public_bytes(public),
    )
    return HKDF(SHA256(), SECRET_BYTES, None, purpose.encode()).derive(own.exchange(other))


def mask(seed: bytes, length: int) -> Array:
    """uint64 [length]. Each seed serves one sum, so the nonce can be fixed."""
    stream = Cipher(ChaCha20(seed, bytes(16)), None).encryptor().update(bytes(8 * length))
    return np.frombuffer(stream, "<u8")


def pairwise_mask(private: bytes, public: bytes, request_digest: str, length: int) -> Array:
    """Each site of a pair gets the negative of the other's, if `request_digest` is the same."""
    shared = mask(agree(private, public, f"fedlantern mask for {request_digest}"), length)
    return shared if public_key(private) < public else np.negative(shared)


def split(secret: bytes, holders: int) -> list[bytes]:
    """A share for each holder. PyCryptodome shares 16 bytes at a time."""
    halves = [
        Shamir.split(shares_needed(holders), holders, h, ssss=False)
        for h in (secret[:16], secret[16:])
    ]
    return [first + second for (_, first), (_, second) in zip(*halves, strict=True)]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """`shares` are by their place in the list that `split` gave."""
    return b"".join(
        Shamir.combine(
            [(place + 1, share[at : at + 16]) for place, share in shares.items()], ssss=False
        )
        for at in (0, 16)
    )

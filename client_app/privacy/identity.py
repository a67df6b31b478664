"""A site's own key, and the roster of other sites' keys that its operator has pinned."""

import hashlib
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.serialization import SSHPublicKeyTypes

from common.errors import SiteError
from common.limits import MAX_SITES

KEY, ROSTER = "node.key", "roster.txt"
_ECDSA = ec.ECDSA(SHA384())


class Unsigned:
    """A simulated site's. One user runs all of those, so there is nobody to pose as another."""

    peers: frozenset[str] = frozenset()

    def __init__(self, site: str) -> None:
        self.fingerprint = hashlib.sha256(site.encode()).hexdigest()

    def sign(self, statement: bytes) -> bytes:
        return b""

    def is_pinned(self, fingerprint: str) -> bool:
        return True

    def vouches_for(self, fingerprint: str, statement: bytes, signature: bytes) -> bool:
        return True


@dataclass(frozen=True)
class Identity:
    key: ec.EllipticCurvePrivateKey
    pinned: dict[str, ec.EllipticCurvePublicKey]  # the other sites', by fingerprint

    @classmethod
    def read(cls, folder: Path) -> Identity:
        try:
            own = serialization.load_ssh_private_key((folder / KEY).read_bytes(), password=None)
            pinned = parse_roster((folder / ROSTER).read_text("utf-8-sig"))
            if not (pinned and isinstance(own, ec.EllipticCurvePrivateKey)):
                raise ValueError("it names no site")
        except (FileNotFoundError, ValueError, UnsupportedAlgorithm) as error:
            raise SiteError(
                "no-roster",
                f"Masks need {KEY} and a readable {ROSTER} in {folder} ({error}). Ask the "
                "coordinator for the output of `fedlantern roster`.",
            ) from None
        pinned.pop(_fingerprint(own.public_key()), None)
        return cls(own, pinned)

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self.key.public_key())

    @property
    def peers(self) -> frozenset[str]:
        return frozenset(self.pinned)

    def is_pinned(self, fingerprint: str) -> bool:
        return fingerprint in self.pinned or fingerprint == self.fingerprint

    def sign(self, statement: bytes) -> bytes:
        return self.key.sign(statement, _ECDSA)

    def vouches_for(self, fingerprint: str, statement: bytes, signature: bytes) -> bool:
        if not self.is_pinned(fingerprint):
            return False
        try:
            self.pinned.get(fingerprint, self.key.public_key()).verify(signature, statement, _ECDSA)
        except InvalidSignature:
            return False
        return True


def parse_roster(text: str) -> dict[str, ec.EllipticCurvePublicKey]:
    """The roster's keys by fingerprint. A line is a site's name, and then its node.pub."""
    lines = [line.split() for line in text.splitlines()]
    keys = [_public_key(" ".join(words[1:])) for words in lines if words and words[0][0] != "#"]
    return {_fingerprint(key): key for key in keys if isinstance(key, ec.EllipticCurvePublicKey)}


def hash_identities(identities: Iterable[str]) -> str:
    """SHA-256 of a set of identities, in hexadecimal."""
    return hashlib.sha256(" ".join(sorted(set(identities))).encode()).hexdigest()


def format_roster_fingerprint(identities: set[str]) -> str:
    """A line for operators to compare. It has 160 bits, so no two rosters can be made to match."""
    fingerprint = " ".join(textwrap.wrap(hash_identities(identities)[:40], 4))
    site_count = len(identities)
    return f"Roster of {site_count} site{'s' * (site_count != 1)}, fingerprint: {fingerprint}"


def describe_roster(site_directory: Path) -> str:
    """The fingerprint of the site's roster, or why it has none.

    It always covers the site's real key, so it exposes a roster in which that key was replaced.
    """
    try:
        identity = Identity.read(site_directory)
    except SiteError as error:
        return str(error)
    return format_roster_fingerprint({identity.fingerprint, *identity.peers})


def is_alone(folder: Path) -> bool:
    """Whether the site's roster names no other site."""
    try:
        return not Identity.read(folder).pinned
    except SiteError:
        return False


@lru_cache(MAX_SITES)
def _public_key(line: str) -> SSHPublicKeyTypes:
    return serialization.load_ssh_public_key(line.encode())


def _fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    blob = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return hashlib.sha256(blob).hexdigest()

"""What lies in a server's folder and in a site's."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from common.errors import UserError
from common.files import write_atomically

FORMAT = 1


@dataclass(frozen=True)
class _Folder:
    path: Path
    role: ClassVar[str]

    @property
    def settings_file(self) -> Path:
        return self.path / f"{self.role}.toml"

    @property
    def authority(self) -> Path:
        return self.path / "ca.crt"

    @property
    def flower_log(self) -> Path:
        return self.path / "flower.log"

    @property
    def settings(self) -> dict[str, Any]:
        try:
            settings = tomllib.loads(self.settings_file.read_text("utf-8-sig"))
        except OSError:
            raise UserError(
                f"{self.path} is not a {self.role}'s folder. `fedlantern provision` makes one."
            ) from None
        except ValueError as error:
            raise UserError(f"{self.settings_file}: {error}") from None
        if settings.get("format") != FORMAT:
            raise UserError(f"{self.settings_file} is from another version of Fedlantern.")
        return settings

    def remember(self, name: str, value: object) -> None:
        """Leave a small fact for other commands, and for the next start."""
        write_atomically(self.state(f"{name}.json"), json.dumps(value))

    def recall(self, name: str) -> Any:
        file = self.state(f"{name}.json")
        return json.loads(file.read_text()) if file.exists() else None

    def state(self, name: str) -> Path:
        (self.path / "state").mkdir(mode=0o700, exist_ok=True)
        return self.path.resolve() / "state" / name

    @contextmanager
    def sole(self, command: str) -> Iterator[None]:
        try:
            lock = FileLock(self.state(f"{command}.lock")).acquire(timeout=1)
        except Timeout:
            raise UserError(f"`fedlantern {command}` is already running for {self.path}.") from None
        with lock:
            yield

    @property
    def is_served(self) -> bool:
        try:
            with FileLock(self.state(f"{self.role}.lock"), timeout=0):
                return False
        except Timeout:
            return True


class ServerFolder(_Folder):
    role = "server"

    @property
    def certificate(self) -> Path:
        return self.path / "server.crt"

    @property
    def key(self) -> Path:
        return self.path / "server.key"

    def key_of(self, site: str) -> Path:
        return self.path / "sites" / f"{site}.pub"

    @property
    def site_keys(self) -> dict[str, bytes]:
        """The public keys of the sites that may connect."""
        return {file.stem: file.read_bytes() for file in sorted(self.path.glob("sites/*.pub"))}


class SiteFolder(_Folder):
    role = "site"

    @property
    def key(self) -> Path:
        return self.path / "node.key"

    @property
    def public_key(self) -> Path:
        return self.path / "node.pub"

    @property
    def server_address(self) -> str:
        host, port = self.settings["host"], self.settings["port"]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

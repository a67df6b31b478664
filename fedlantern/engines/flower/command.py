"""What `flwr` reads: its options, and its login."""

from pathlib import Path

import tomli_w
from click import ClickException
from flwr.app import UserConfig
from flwr.cli.auth_plugin.oidc_cli_plugin import OidcCliPlugin
from flwr.common.config import parse_config_args
from flwr.supercore.auth.typing import AccountAuthCredentials
from flwr.supercore.credential_store.file_credential_store import FileCredentialStore

from common.errors import UserError


def overrides(options: list[str] | None) -> UserConfig:
    """The values of `--run-config` or `--federation-config`, as Flower reads them."""
    try:
        return parse_config_args(options)
    except (ClickException, ValueError) as error:
        raise UserError(str(error)) from None


def log_in(flower_home: Path, address: str, secret: str) -> None:
    """Leaves what `flwr login` would, so that `flwr` sends the secret as its bearer token."""
    flower_home.mkdir()
    connection = {"default": "own", "own": {"address": address, "insecure": True}}
    (flower_home / "config.toml").write_text(tomli_w.dumps({"superlink": connection}))
    account = OidcCliPlugin(address)
    account.store = FileCredentialStore(flower_home / "credentials.yaml")
    account.store_tokens(AccountAuthCredentials(secret, secret))

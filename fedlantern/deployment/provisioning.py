"""Making a federation's folders, and changing who belongs to it."""

import re
from pathlib import Path

import tomli_w

from client_app.privacy.identity import ROSTER
from client_app.privacy.policy import POLICY
from common.errors import UserError, suggestion
from common.files import write_atomically
from common.limits import MAX_SITES
from fedlantern.deployment import credentials
from fedlantern.deployment.folders import FORMAT, ServerFolder, SiteFolder

DEFAULT_PORT = 8443

_FOR_THE_COORDINATOR = """\
This folder is the server. Keep it private. Sites connect to {host}, port {port}.

  fedlantern server FOLDER                              keep this running
  fedlantern status FOLDER                              who is online
  fedlantern run FOLDER --study study.toml --out run    run a study
"""
_FOR_THE_OPERATOR = """\
This folder is the site '{name}'. Keep it private and back it up: it will hold your labels.
It connects out to {host}, port {port}, and needs no open port of its own.
{keygen}
  fedlantern check DATA --study study.toml    see what would leave the site
  fedlantern site FOLDER --data DATA          keep this running; it prints the labelling page
"""
_FIRST_POLICY = """\
# What this site allows. A study that asks for more is declined before anything is sent.
# Restart the site after a change. docs/privacy.md explains each line.

min-count = 5
never-use = []    # columns
require-secure-aggregation = true
# min-sites = 3    # in a secure sum; by default a majority of roster.txt
require-dp-sgd = false
max-evaluation-epsilon = 10    # for each held-out label, over all studies together
# max-epsilon = 8    # over all studies together
approved-bundles = []    # hashes of code other than this installation's
"""
_MAKE_A_KEY = """
  fedlantern keygen FOLDER                    once; send FOLDER/node.pub to the coordinator,
                                              and keep what you get back as FOLDER/roster.txt"""
_ABOVE_THE_ROSTER = """\
# The sites with which this one masks its sums. Keep it as roster.txt in the site's folder.
# A line is a site's name and its node.pub. `fedlantern site` prints the roster's fingerprint:
# compare it, and the number of sites, with the other operators.
"""


def provision(
    out: Path, names: list[str], host: str | None, port: int | None, *, own_keys: bool
) -> list[Path]:
    """The folders that were made. What is there already is left as it is, but for its roster."""
    _check_names(names)
    server, made = ServerFolder(out / "server"), []
    if not server.settings_file.exists():
        _make_server(server, host, port or DEFAULT_PORT)
        made.append(server.path)
    address = {key: server.settings[key] for key in ("host", "port")}
    if host not in (None, address["host"]) or port not in (None, address["port"]):
        raise UserError(f"{out} was made for {address['host']}, port {address['port']}.")
    for name in names:
        site = SiteFolder(out / name)
        if server.key_of(name).exists() or site.settings_file.exists():
            continue
        _write(site.authority, server.authority.read_bytes())
        _write(site.path / POLICY, _FIRST_POLICY)
        keygen = _MAKE_A_KEY if own_keys else ""
        _write(
            site.path / "README.txt", _FOR_THE_OPERATOR.format(name=name, keygen=keygen, **address)
        )
        _write(site.settings_file, tomli_w.dumps({"format": FORMAT, "name": name, **address}))
        if not own_keys:
            admit(server, name, make_key(site))
        made.append(site.path)
    # Whoever has a site's folder here has its key too, so this asks for no more trust.
    pinned = roster(server)
    for site in (SiteFolder(out / name) for name in server.site_keys):
        if site.key.exists():
            _write(site.path / ROSTER, pinned)
    return made


def roster(server: ServerFolder) -> str:
    """What each site pins, so that the coordinator cannot pose as its neighbours in a sum."""
    keys = server.settings and server.site_keys
    lines = (f"{name} {' '.join(key.decode().split()[:2])}\n" for name, key in keys.items())
    return _ABOVE_THE_ROSTER + "".join(lines)


def make_key(site: SiteFolder) -> Path:
    if site.settings and site.key.exists():
        raise UserError(f"{site.path} has a key already. To replace it, delete {site.key} first.")
    private, public = credentials.node_key()
    _write(site.key, private)
    _write(site.public_key, public)
    return site.public_key


def admit(server: ServerFolder, name: str, public_key: Path) -> None:
    _check_names([name])
    if server.settings and server.key_of(name).exists():
        raise UserError(f"{name} has a key already. Revoke it first.")
    key = public_key.read_bytes()
    for other, its_key in server.site_keys.items():
        if credentials.as_flower_knows_it(its_key) == credentials.as_flower_knows_it(key):
            raise UserError(f"That key belongs to {other}.")
    credentials.as_flower_knows_it(key)
    _write(server.key_of(name), key)


def revoke(server: ServerFolder, name: str) -> None:
    if server.settings and name not in server.site_keys:
        raise UserError(f"There is no site '{name}'.{suggestion(name, server.site_keys)}")
    server.key_of(name).unlink()


def _make_server(server: ServerFolder, host: str | None, port: int) -> None:
    if not host or not re.fullmatch(
        r"[A-Za-z0-9.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*", host
    ):
        raise UserError("--host needs the name or address at which sites reach the server, alone.")
    made = credentials.server_credentials(host)
    _write(server.authority, made.authority)
    _write(server.certificate, made.certificate)
    _write(server.key, made.key)
    _write(server.path / "README.txt", _FOR_THE_COORDINATOR.format(host=host, port=port))
    _write(server.settings_file, tomli_w.dumps({"format": FORMAT, "host": host, "port": port}))


def _check_names(names: list[str]) -> None:
    for name in names:
        if not re.fullmatch(r"\w[\w.-]{0,62}", name) or name.casefold() == "server":
            raise UserError(f"'{name}' cannot name a site. Use letters, digits, '-' and '_'.")
    if len({name.casefold() for name in names}) < len(names) or len(names) > MAX_SITES:
        raise UserError(f"Name each site once, and at most {MAX_SITES:,} of them.")


def _write(file: Path, content: str | bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.parent.chmod(0o700)
    write_atomically(file, content)
    file.chmod(0o600)

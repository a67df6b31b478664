"""`fedlantern site`: keeping a site connected, and saying how its connection stands."""

import hashlib
import logging
import re
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime

import httpx
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from client_app.site import Site
from common.files import write_atomically
from fedlantern.deployment.folders import SiteFolder
from fedlantern.engines.flower import FLOWER_LOGGER, SERVER_TIME_HEADER, flower_logging_to
from fedlantern.engines.flower.bundle import build_bundle
from fedlantern.engines.flower.supernode import SuperNode

log = logging.getLogger("fedlantern.site")

RETRY_SECONDS = 1, 3  # after a connection was lost, and after none was made
REFUSED = "refused-bundle.zip"
LOST = "the connection was lost"


def keep_connected(folder: SiteFolder, site: Site) -> None:
    """Runs until it is interrupted."""
    accepts, said = _bundle_check(folder, site.policy.approved_bundles), ""

    def say(state: str) -> None:
        nonlocal said
        if said != (said := re.sub(r"\d", "", state)):  # a clock's error wavers
            log.info("%s: %s.", folder.server_address, state)

    with flower_logging_to(folder.flower_log):
        while True:
            why = serve_once(folder, site.handle, accepts, lambda: say("connected"))
            say(f"{why}; trying again")
            time.sleep(RETRY_SECONDS[why != LOST])


def serve_once(
    folder: SiteFolder,
    handle: Callable[[bytes], bytes],
    accepts: Callable[[bytes], bool],
    on_connect: Callable[[], None],
) -> str:
    """Connects, answers messages for as long as it can, and gives the reason why no longer."""
    key = load_ssh_private_key(folder.key.read_bytes(), password=None)
    assert isinstance(key, EllipticCurvePrivateKey)
    node, connected = SuperNode(folder.server_address, folder.authority.read_bytes(), key), False
    # Only one process serves this folder, so its last connection is dead. A copy's may not be.
    here, last = f"{socket.gethostname()}:{folder.path.resolve()}", folder.recall("node") or {}

    def remember(node_id: int | None) -> None:
        with suppress(OSError):  # a site whose disk is full still has to say so
            folder.remember("node", {here: node_id})

    try:
        if last.get(here):
            node.deactivate(last[here])
            remember(None)
        with node.connect() as connection:
            connected = True
            remember(connection.node_id)
            on_connect()
            connection.serve(handle, accepts)
    except Exception as error:
        if isinstance(error, httpx.HTTPError) and not connected:
            return _diagnosis(error, folder)
        FLOWER_LOGGER.exception("The connection to %s failed.", folder.server_address)
    except KeyboardInterrupt:
        remember(None)
        raise
    finally:
        node.close()
    return LOST


def _diagnosis(cause: httpx.HTTPError, folder: SiteFolder) -> str:
    if isinstance(cause, httpx.HTTPStatusError):
        response = cause.response
        if server_time := response.headers.get(SERVER_TIME_HEADER):
            return _clock_is_off(time.time() - float(server_time))
        known = {
            401: "it does not accept this site's key",
            412: "it still counts another connection of this site, for up to a minute",
        }
        return known.get(response.status_code, f"it answers with the error {response.status_code}")
    if "not yet valid" in str(cause):
        issued = x509.load_pem_x509_certificate(folder.authority.read_bytes()).not_valid_before_utc
        return _clock_is_off((datetime.now(UTC) - issued).total_seconds(), "at least ")
    if "has expired" in str(cause):
        return (
            f"its certificate has expired, if this machine's date of {datetime.now():%F} is right"
        )
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        return "its certificate is not the one that this folder was made for"
    return "it cannot be reached"


def _clock_is_off(ahead: float, bound: str = "") -> str:
    units = {"days": 86_400, "hours": 3_600, "minutes": 60}
    unit, size = next(((u, s) for u, s in units.items() if abs(ahead) >= 2 * s), ("seconds", 1))
    return (
        f"this machine's clock is {bound}{abs(ahead) / size:.0f} {unit} "
        f"{'ahead of' if ahead > 0 else 'behind'} the server's, so set the one that is wrong"
    )


def _bundle_check(folder: SiteFolder, approved: Collection[str]) -> Callable[[bytes], bool]:
    """Whether to work for a coordinator that runs this code. The site itself runs only its own."""
    known = {hashlib.sha256(build_bundle()).hexdigest(), *map(str.lower, approved)}

    def accepts(bundle: bytes) -> bool:
        if (digest := hashlib.sha256(bundle).hexdigest()) not in known:
            write_atomically(folder.path / REFUSED, bundle)
            log.error(
                "Refused a study, since the coordinator's code is not this installation's. Install "
                "the same version. Or read %s, add its hash to `approved-bundles` in policy.toml, "
                "and start again: %s",
                folder.path / REFUSED,
                digest,
            )
        return digest in known

    return accepts

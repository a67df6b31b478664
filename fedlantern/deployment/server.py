"""`fedlantern server`: a SuperLink behind its gateway, and the list of sites."""

import ipaddress
import logging
import time
from contextlib import ExitStack, suppress

import httpx

from fedlantern.deployment.credentials import as_flower_knows_it
from fedlantern.deployment.folders import ServerFolder
from fedlantern.deployment.gateway import Gateway
from fedlantern.engines.flower import flower_logging_to
from fedlantern.engines.flower.control import Control
from fedlantern.engines.flower.superlink import SuperLink
from fedlantern.engines.serving import listen, serving
from fedlantern.engines.superexec import executing_tasks

log = logging.getLogger("fedlantern.server")

TICK_SECONDS = 0.5


def serve(folder: ServerFolder, bind: str | None) -> None:
    """Runs until it is interrupted. The caller holds the folder's lock."""
    host, public_port = folder.settings["host"], folder.settings["port"]
    tls, superlink = (folder.certificate, folder.key), SuperLink()
    with ExitStack() as stack:
        public = stack.enter_context(listen(bind or _interface_for(host), public_port))
        local = stack.enter_context(listen("127.0.0.1", 0))
        stack.enter_context(flower_logging_to(folder.flower_log))
        stack.enter_context(serving(superlink.local, local, *tls))

        port, gateway = local.getsockname()[1], Gateway(superlink)
        control = Control(port, folder.authority, superlink.secret)
        roster = Roster(folder, control, gateway, superlink)
        roster.follow_keys()
        folder.remember("control", {"port": port, "secret": superlink.secret})
        stack.enter_context(serving(gateway, public, *tls))
        stack.callback(superlink.close)

        home = folder.state("flower")
        trusting = ["--root-certificates", folder.authority.resolve()]
        connection = ["--runtime-api-address", f"127.0.0.1:{port}", *trusting]
        stack.enter_context(
            executing_tasks(superlink, connection, home.parent, {"FLWR_HOME": home})
        )
        log.info("Listening at %s, port %d.", host, public_port)
        while True:
            time.sleep(TICK_SECONDS)
            with suppress(httpx.TransportError):
                roster.follow_keys()


def _interface_for(host: str) -> str:
    """A federation that was provisioned for this machine alone stays off the network."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return host if address.is_loopback else "::" if address.version == 6 else "0.0.0.0"
    return "127.0.0.1" if host == "localhost" else "0.0.0.0"


class Roster:
    """Keeps the gateway, the SuperLink and a running study in step with the folder's keys."""

    def __init__(
        self, folder: ServerFolder, control: Control, gateway: Gateway, superlink: SuperLink
    ) -> None:
        self._folder, self._control = folder, control
        self._gateway, self._superlink = gateway, superlink
        self._nodes: dict[tuple[str, bytes], int] = {}
        folder.remember("roster", {})

    def follow_keys(self) -> None:
        sites = self._folder.site_keys.items()
        if self._nodes.keys() == sites:
            return
        self._gateway.admit_only(as_flower_knows_it(key) for _, key in sites)
        for revoked in self._nodes.keys() - sites:
            self._control.unregister(node := self._nodes.pop(revoked))
            self._superlink.end_poll(node)
        for name, key in sorted(sites - self._nodes.keys()):
            self._nodes[name, key] = self._control.register(as_flower_knows_it(key))
        self._folder.remember("roster", {node: name for (name, _), node in self._nodes.items()})
        log.info("Sites that may connect: %s.", ", ".join(name for name, _ in sites) or "none")

"""The ClientApp. It finds the node's site and passes the message on."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Message, UserConfig
from flwr.clientapp import ClientApp

from common.imports import heavy_imports
from common.progress import PREFIX, log_to, show_progress
from common.protocol.envelope import unwrap, wrap

Handler = Callable[[bytes], bytes]


app = ClientApp()


@app.train()
def handle_message(message: Message, context: Context) -> Message:
    """Pass the message's payload to the node's site, and return the site's reply."""
    return Message(wrap(_handler_of_node(context)(unwrap(message.content))), reply_to=message)


def _handler_of_node(context: Context) -> Handler:
    node, run = context.node_config, context.run_config
    if "data" in node:
        return _stock_site(node)
    nodes = int(node["num-partitions"])
    handlers = _simulated(context.run_id, str(run["study"]), str(run["out"]), nodes)
    return handlers[int(node["partition-id"])]


def _stock_site(node: UserConfig) -> Handler:
    """On a plain `flower-supernode`, the site is made anew for each message."""
    with heavy_imports():
        from client_app.data.cache import Cache
        from client_app.data.own_data import OwnData
        from client_app.privacy.policy import POLICY, Policy
        from client_app.site import Site

    data = Path(str(node["data"]))
    folder = Path(str(node.get("folder", data.with_name(f"{data.name}.fedlantern"))))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    show_progress(PREFIX)
    log_to(folder / "site.log")
    answers = Path(str(node["answers"])) if "answers" in node else None
    policy = Policy.read(folder / POLICY, str(node.get("allow", "")).split(","))
    name = str(node.get("name", "site"))
    source = OwnData(data, answers, cache=Cache(folder / "cache"), site=name)
    return Site(name, source, folder, policy).handle


@lru_cache(maxsize=1)
def _simulated(run_id: int, study_file: str, out: str, nodes: int) -> list[Handler]:
    """Ray gives any node's message to any worker, so each worker keeps all of the sites."""
    with heavy_imports():
        from client_app.simulation.sites import sites_for_nodes

    show_progress(PREFIX)
    return [site.handle for site in sites_for_nodes(study_file, Path(out), nodes)]

"""What a worker of the local engine runs. It needs neither Flower nor the coordinator."""

import logging
import pickle
import sys
from logging.handlers import BufferingHandler

from client_app.site import Site
from fedlantern.engines.worker_process import import_training_modules

_sites: list[Site] = []


def take_over(sites: bytes) -> None:
    import_training_modules()
    _sites[:] = pickle.loads(sites)


def answer(site: int, payload: bytes) -> tuple[bytes, list[tuple[str, int, str]]]:
    """The reply and what was logged meanwhile, since the user's handlers are in the parent."""
    logging.getLogger("fedlantern").handlers = [kept := BufferingHandler(sys.maxsize)]
    reply = _sites[site].handle(payload)
    return reply, [(each.name, each.levelno, kept.format(each)) for each in kept.buffer]

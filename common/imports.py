"""Importing a user's plug-in, and the heavy libraries."""

import gc
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from common.errors import UserError, suggestion


def is_plugin(name: str) -> bool:
    """Whether a setting names outside code, as `module:name`."""
    return ":" in name


def load_plugin(name: str) -> Any:
    """The object `module:name`. The module may be installed, or lie in the working folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot load '{name}': {error}.") from None


def load_function(name: str) -> Callable[..., Any]:
    if not callable(function := load_plugin(name)):
        raise UserError(f"'{name}' is not a function. Name one as module:function.")
    return cast(Callable[..., Any], function)


def look_up[T](name: str, registry: Mapping[str, T], kind: type[T]) -> T:
    """A seam's built-in member, or a plug-in."""
    what = kind.__name__.lower()
    if is_plugin(name):
        if not isinstance(found := load_plugin(name), kind):
            raise UserError(f"'{name}' is not a fedlantern.{kind.__name__}.")
        return found
    if name not in registry:
        known = f" Choose from {', '.join(registry)}, or name your own as module:name."
        raise UserError(f"There is no {what} '{name}'.{suggestion(name, registry) or known}")
    return registry[name]


@contextmanager
def heavy_imports() -> Iterator[None]:
    """For a block that imports torch and the like.

    They make a million objects that live for ever. Left alone, the collector would spend a
    second on those: while they are made, and again as the process ends."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def missing_extra(what: str, extra: str) -> str:
    return f"{what} needs an extra: `make extras`, or with your own pip, install '.[{extra}]'."


def require_extra(what: str, extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UserError(missing_extra(what, extra))

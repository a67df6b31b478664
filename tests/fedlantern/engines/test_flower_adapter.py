"""What the adapter uses of Flower's private modules. When this fails, Flower has changed.

Read the change, mend the adapter, and rewrite the record:
python -m tests.fedlantern.engines.test_flower_adapter
"""

import ast
import inspect
from pathlib import Path

from flwr.common.constant import ErrorCode

from server_app.federation.grid_transport import LASTING_ERRORS
from tests.support import ROOT

ADAPTER = ROOT / "fedlantern/engines/flower"
RECORD = Path(__file__).with_name("flower_signatures.txt")
PUBLIC = {"flwr.app", "flwr.clientapp", "flwr.serverapp"}
CALLED_BY_NAME = {  # through a module or an object, so that no import shows them
    "flwr.supercore.inflatable.inflatable_object": ["get_all_nested_objects", "get_object_tree"],
    "flwr.supercore.inflatable.inflatable_utils": [
        "pull_and_inflate_object_from_tree",
        "push_objects",
    ],
    "flwr.supercore.inflatable.inflatable_protobuf_utils": [
        "make_confirm_message_received_fn_protobuf",
        "make_pull_object_fn_protobuf",
        "make_push_object_fn_protobuf",
    ],
    "flwr.superlink.servicer.fleet.fleet_handlers": [
        "activate_node",
        "deactivate_node",
        "get_run",
        "get_fab",
        *(
            calls := [
                "pull_messages",
                "push_messages",
                "pull_object",
                "push_object",
                "confirm_message_received",
            ]
        ),
    ],
    "flwr.superlink.servicer.runtime.runtime_handlers": ["acquire_task", "get_nodes", *calls],
}


def private_imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (
                (each.name, "__name__")
                for each in node.names
                if each.name.startswith("flwr") and each.name not in PUBLIC
            )
        elif (
            isinstance(node, ast.ImportFrom)
            and node.module.startswith("flwr")
            and node.module not in PUBLIC
        ):
            yield from ((node.module, each.name) for each in node.names)


def signatures():
    used = {pair for file in ADAPTER.glob("*.py") for pair in private_imports(file)}
    used |= {(module, name) for module, names in CALLED_BY_NAME.items() for name in names}
    lines = []
    for module, name in sorted(used):
        found = getattr(__import__(module, fromlist=[name]), name)
        function = found.__init__ if inspect.isclass(found) else found
        parameters = inspect.signature(function).parameters if inspect.isfunction(function) else ()
        lines.append(f"{module}.{name}: {', '.join(parameters)}".rstrip() + "\n")
    return "".join(lines)


def test_only_the_adapter_imports_private_modules():
    packages = ["common", "client_app", "server_app", "fedlantern"]
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    assert {file.parent for file in files if any(private_imports(file))} == {ADAPTER}


def test_what_it_uses_has_not_changed():
    assert signatures() == RECORD.read_text()


def test_the_error_codes_are_flowers():
    assert set(LASTING_ERRORS) == {
        ErrorCode.LOAD_CLIENT_APP_EXCEPTION,
        ErrorCode.CLIENT_APP_RAISED_EXCEPTION,
        ErrorCode.INVALID_FAB,
    }
    assert LASTING_ERRORS[ErrorCode.INVALID_FAB] == "unknown-code"


if __name__ == "__main__":
    RECORD.write_text(signatures())

"""The ServerApp."""

import json
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from common.errors import RunFailedError, UserError
from common.imports import heavy_imports
from common.progress import FAILURE, MISTAKE, PREFIX, show_progress
from common.study import DEMO
from common.study.files import read_study
from server_app.interruption import STOP, interrupt_once_there_is

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config

    def roster() -> dict[int, str]:
        nodes = json.loads(Path(str(config["roster"])).read_text()) if config["roster"] else {}
        return {int(node): name for node, name in nodes.items()}

    with heavy_imports():
        from server_app.coordinator import coordinate
        from server_app.federation.grid_transport import GridTransport

    show_progress(PREFIX)
    if config["roster"]:
        interrupt_once_there_is(Path(str(config["roster"])).with_name(STOP))
    try:
        study = read_study(Path(str(config["study"]))) if config["study"] else DEMO
        out = Path(str(config["out"])).resolve()
        coordinate(GridTransport(grid, context), study, out, bool(config["resume"]), roster)
    except UserError as error:
        raise RuntimeError(f"{MISTAKE}{error}") from None
    except RunFailedError as error:
        raise RuntimeError(f"{FAILURE}{error}") from None

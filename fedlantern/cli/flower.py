"""Flower's own command line, with the guards that it lacks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from common.errors import UserError
from common.imports import heavy_imports
from fedlantern.cli.studies import new_run_folder, print_result

commands = Typer(
    help="Flower's own command, on loopback and with nothing reported home.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@commands.command()
def run(
    app: Annotated[Path, Argument(help="A checkout of Fedlantern.")] = Path(),
    run_config: Annotated[
        list[str] | None,
        Option(
            "--run-config",
            "-c",
            metavar="KEY=VALUE",
            help="`study`, `out` and `resume`. [default: the demo, into runs/flower-N]",
        ),
    ] = None,
    federation_config: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="[default: a node for each site, with one CPU]"),
    ] = None,
    stream: Annotated[bool, Option("--stream", help="Show all of Flower's log.")] = False,
) -> None:
    """Run `flwr run` in simulation, wait for its end, and make the report."""
    from common.study import DEMO
    from common.study.files import read_study

    with heavy_imports():
        from client_app.simulation.sites import require_simulation_settings, simulated_sites
        from fedlantern.engines import ray
        from fedlantern.engines.flower.command import overrides
        from fedlantern.report import reporting
        from fedlantern.tracking import tracked
        from server_app.output.run_folder import checkpoint_to_resume

    ray.require_ray()
    if not (app / "pyproject.toml").is_file():
        raise UserError(f"{app.resolve()} has no pyproject.toml. Name a checkout of Fedlantern.")
    config, federation = overrides(run_config), overrides(federation_config)
    out, study = Path(str(config.get("out") or new_run_folder("flower"))), DEMO
    config["out"] = str(out.absolute())
    if config.get("study"):
        study = read_study(file := Path(str(config["study"])))
        config["study"] = str(file.absolute())
    checkpoint_to_resume(out, study, bool(config.get("resume")))
    require_simulation_settings(study, out, on_flower=True)
    sites = federation.get("num-supernodes") or len(simulated_sites(study, out))
    if not isinstance(sites, int) or sites < 1:
        raise UserError(f"num-supernodes is a number of sites, not {sites!r}.")
    with tracked(study, out), reporting(out):
        ray.flwr_run(app, sites, config, federation, stream)
    print_result(out)

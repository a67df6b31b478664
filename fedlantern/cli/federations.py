"""Commands for real sites and their coordinator."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from common.errors import RunFailedError, UserError
from common.imports import heavy_imports, load_function
from common.progress import log_to
from fedlantern.cli import options
from fedlantern.cli.studies import print_result

commands = Typer()

Server = Annotated[Path, Argument(metavar="DIR/server", help="The server's folder.")]
SiteName = Annotated[str, Argument(metavar="SITE", help="The site's name.")]


@commands.command()
def provision(
    sites: Annotated[str, Option(metavar="A,B,...", help="The sites' names.")],
    out: Annotated[Path, Option(metavar="DIR", help="Name it again to add sites.")],
    host: Annotated[
        str | None, Option(metavar="NAME", help="Where sites reach the server.")
    ] = None,
    port: Annotated[int | None, Option(min=1, max=65_535, help="[default: 8443]")] = None,
    own_keys: Annotated[bool, Option("--own-keys", help="Sites make their own keys.")] = False,
    demo: Annotated[bool, Option("--demo", help="Add the demo's data and study.")] = False,
) -> None:
    """Write a folder for the server and one for each site."""
    from fedlantern.deployment import provisioning

    names = [name.strip() for name in sites.split(",")]
    made = provisioning.provision(out, names, host, port, own_keys=own_keys)
    if demo and made:
        from fedlantern.api.demo import write_demo_files

        write_demo_files(out, names)
    for name in dict.fromkeys(["server", *names]):
        print(f"{out / name}: {'made' if out / name in made else 'left as it was'}")
    if made and out / "server" not in made and not own_keys:
        _say_to_send_roster(out / "server", "Until they have it, a new site is in no masked sum.")


@commands.command()
def keygen(folder: options.SiteFolder) -> None:
    """At a site: make its key. Only the public half goes to the coordinator."""
    from fedlantern.deployment.folders import SiteFolder
    from fedlantern.deployment.provisioning import make_key

    print(make_key(SiteFolder(folder)))


@commands.command()
def admit(
    folder: Server,
    name: SiteName,
    public_key: Annotated[Path, Argument(exists=True, dir_okay=False, help="Its node.pub.")],
) -> None:
    """Let in a site that made its own key."""
    from fedlantern.deployment import provisioning
    from fedlantern.deployment.folders import ServerFolder

    provisioning.admit(ServerFolder(folder), name, public_key)
    _say_to_send_roster(folder, f"Until they have it, {name} is in no masked sum.")


@commands.command()
def roster(folder: Server) -> None:
    """Print the sites' public keys, which each site keeps as roster.txt."""
    from client_app.privacy.identity import format_roster_fingerprint, parse_roster
    from fedlantern.deployment import provisioning
    from fedlantern.deployment.folders import ServerFolder

    text = provisioning.roster(ServerFolder(folder))
    print(text, end="", flush=True)
    print(format_roster_fingerprint(set(parse_roster(text))), file=sys.stderr)


@commands.command()
def revoke(folder: Server, name: SiteName) -> None:
    """Shut a site out, at once."""
    from fedlantern.deployment import provisioning
    from fedlantern.deployment.folders import ServerFolder

    provisioning.revoke(ServerFolder(folder), name)
    print(f"Revoked {name}. A study that is under way goes on without it, and records that.")
    _say_to_send_roster(folder, f"Until they have it, they still trust the key of {name}.")


def _say_to_send_roster(server: Path, why: str) -> None:
    print(f"Send all sites the output of `fedlantern roster {server}`, as their roster.txt. {why}")


@commands.command()
def server(
    folder: Server,
    bind: Annotated[
        str | None, Option(metavar="ADDRESS", help="The interface to listen on. [default: all]")
    ] = None,
) -> None:
    """Run the server, until it is stopped."""
    from fedlantern.deployment.folders import ServerFolder
    from fedlantern.engines.serving import interrupt_on_terminate

    interrupt_on_terminate()
    own = ServerFolder(folder)
    _ = own.settings  # or it is no server's folder
    # Locked before the slow imports, so that a `run` started beside it knows to wait.
    with suppress(KeyboardInterrupt), own.sole("server"):
        with heavy_imports():
            from fedlantern.deployment.server import serve

        serve(own, bind)


@commands.command()
def site(
    folder: options.SiteFolder,
    data: Annotated[Path, Option(metavar="FILE", help="Rows with an empty label are the pool.")],
    answers: Annotated[
        Path | None, Option(metavar="FILE", help="Look labels up here, for a rehearsal.")
    ] = None,
    oracle: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Ask this function for labels.")
    ] = None,
    allow: Annotated[
        list[str] | None, Option(metavar="NAME", help="A model, encoder or strategy to allow.")
    ] = None,
    daily_limit: Annotated[
        int | None, Option(min=0, metavar="N", help="Take at most N queries in 24 hours.")
    ] = None,
    page_port: Annotated[
        int | None,
        Option(min=1, max=65_535, envvar="FEDLANTERN_PAGE_PORT", help="[default: a free one]"),
    ] = None,
    page_bind: Annotated[str, Option(metavar="ADDRESS", help="For containers.")] = "127.0.0.1",
) -> None:
    """Run a site and its labelling page, until it is stopped."""
    from fedlantern.deployment.folders import SiteFolder
    from fedlantern.engines.serving import interrupt_on_terminate

    own = SiteFolder(folder)
    if own.settings and not own.key.exists():
        raise UserError(f"{folder} has no key yet. Run `fedlantern keygen {folder}`.")
    if missing := [path for path in (data, answers) if path and not path.exists()]:
        raise UserError(f"{missing[0]} does not exist.")
    if answers and oracle:
        raise UserError("Give --answers or --oracle, not both.")
    interrupt_on_terminate()
    with suppress(KeyboardInterrupt), own.sole("site"):
        with heavy_imports():
            from client_app.data.own_data import OwnData
            from client_app.privacy.identity import describe_roster
            from client_app.privacy.policy import POLICY, Policy
            from client_app.site import Site
            from fedlantern.deployment.node import keep_connected
            from fedlantern.labelling.page import site_page

        log_to(folder / "site.log")
        if oracle:
            load_function(oracle)  # so that a mistake shows now, and not when a study starts
        source = OwnData(data.resolve(), answers, oracle, site=own.settings["name"])
        policy = Policy.read(folder / POLICY, allow or [], daily_limit)
        this_site = Site(own.settings["name"], source, folder, policy)
        this_site.store.version()  # so that a lost or older store shows now
        own.remember("data", str(source.path))
        print(describe_roster(folder), flush=True)
        with site_page(this_site, own, page_bind, page_port) as address:
            print(f"Labelling page: {address}", flush=True)
            keep_connected(own, this_site)
    print("Stopped. The labels are kept, and a study goes on once the site is back.")


@commands.command()
def run(
    folder: Server,
    out: options.Out,
    study_file: options.StudyFile = None,
    evaluate: Annotated[
        Path | None, Option(metavar="RUN", help="Only score this run's model, at the sites.")
    ] = None,
    model: options.OwnModel = None,
    assignments: options.Assignments = None,
    resume: options.Resume = False,
) -> None:
    """Run a study over the server's sites."""
    from fedlantern.deployment.coordination import run_study
    from fedlantern.deployment.folders import ServerFolder
    from fedlantern.engines.serving import interrupt_on_terminate

    interrupt_on_terminate()
    if bool(study_file) == bool(evaluate) or (evaluate and resume):
        raise UserError("Give --study to train a model, or --evaluate alone to score one.")
    if evaluate:
        from fedlantern.api.evaluation import study_to_evaluate

        study = study_to_evaluate(evaluate, options.assigned(assignments), model)
    else:
        study = options.study_from(study_file, assignments, {})
    with options.resumable():
        run_study(ServerFolder(folder), study, out, resume)
    print_result(out)


@commands.command()
def status(folder: Annotated[Path, Argument(help="The server's folder, or a site's.")]) -> None:
    """Show each site: online or not, its round, and its labels done and waiting."""
    from fedlantern.deployment.folders import ServerFolder, SiteFolder

    if not (own := SiteFolder(folder)).settings_file.exists():
        from fedlantern.deployment.coordination import status_lines

        print(*status_lines(ServerFolder(folder)), sep="\n")
        return
    from client_app.privacy.identity import describe_roster

    print(describe_roster(folder))
    if own.is_served:
        print(f"{own.settings['name']} is running. Labelling page: {own.recall('page')}")
        _print_site_summary(folder)
    else:
        raise RunFailedError(f"{own.settings['name']} is not running.")


def _print_site_summary(folder: Path) -> None:
    """Print the site's exact metrics, which never leave it, and its spent privacy budgets."""
    from client_app.evaluate.site_metrics import last_review
    from client_app.labels.store import Store
    from client_app.privacy.label_accountant import LabelCosts, convert_rho_to_epsilon
    from client_app.privacy.ledger import epsilon_of, spent_by_all_runs
    from client_app.privacy.policy import POLICY, Policy
    from common.formats.notes import JOIN
    from common.formats.store import STORE

    store, policy = Store(folder / STORE), Policy.read(folder / POLICY)
    if (review := last_review(store, store.latest_run(JOIN) or "")) and (metrics := review.score):
        auroc = "" if metrics.auroc is None else f", AUROC {metrics.auroc:.3f}"
        rows = f"On this site's {metrics.test_rows:,} held-out rows, without noise"
        print(f"{rows}: accuracy {metrics.accuracy:.3f}{auroc}.")
    if spent := spent_by_all_runs(store):
        epsilon = epsilon_of(spent, policy.delta)
        print(f"Spent in all studies: epsilon {epsilon:.2f}, at delta {policy.delta:g}.")
    if spent := LabelCosts.load(store).largest:
        epsilon, limit = convert_rho_to_epsilon(spent, policy.delta), policy.max_evaluation_epsilon
        print(f"Held-out labels have spent an evaluation epsilon of {epsilon:.2f} of {limit:g}.")

"""Write the archives that tests/common/formats/test_released.py opens, with a release's commands.

    python -m tests.released.write_archives COMMIT path/to/its/venv/bin/fedlantern [KIND ...]

Each COMMIT-KIND.tar.xz holds made-up data, a study.toml, what the release stored, and in
expected.csv the probabilities that its `predict` printed.
"""

import argparse
import io
import json
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from fedlantern.engines.processes import free_port
from tests.cluster import Process, until
from tests.support import patients, write_squares

SITE_NAMES = ["A", "B", "C"]
SCHEDULE = {"rounds": 2, "exchanges": 1, "budget": 10}
SIMULATIONS = {
    "table": {"label": "outcome", "threshold": 0.3, "subgroups": ["ward"]},
    "secure": {"label": "outcome", "secure-aggregation": True},
    "text": {"label": "outcome", "text": ["note"]},
    "images": {"image-size": 12},
}
# Diagnostics that name the machine, and that no command reads back.
EXCLUDED = ["flower.log", "site.log", "task*.log", "superexec*.log", "state/flower", "node.json"]


def run_command(executable, directory, *arguments):
    command = [executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def make_notes(row_count):
    random = np.random.default_rng(0)
    symptoms = {
        "ill": ["high fever", "chest pain", "a deep cough", "shortness of breath"],
        "well": ["a good appetite", "sound sleep", "a steady pulse", "no complaints"],
    }
    outcomes = random.choice(list(symptoms), row_count)
    notes = [
        "Day {}: reports {} and {}.".format(day, *random.choice(symptoms[outcome], 2, False))
        for day, outcome in enumerate(outcomes)
    ]
    return pd.DataFrame({"note": notes, "outcome": outcomes})


def write_expected_probabilities(executable, directory, data):
    predictions = pd.read_csv(
        io.StringIO(run_command(executable, directory, "predict", "run", data))
    )
    predictions.filter(regex="^p_").to_csv(directory / "expected.csv", index=False)


def write_simulation(executable, directory, kind):
    data = "data" if kind == "images" else "data.csv"
    if kind == "images":
        write_squares(directory / data, 110)
    else:
        table = make_notes(120) if kind == "text" else patients(400)
        table.to_csv(directory / data, index=False)
    study = {"data": [data], "sites": 2, **SCHEDULE, **SIMULATIONS[kind]}
    (directory / "study.toml").write_text(tomli_w.dumps(study))
    run_command(executable, directory, "simulate", "--study=study.toml", "--out=run")
    write_expected_probabilities(executable, directory, data)


def annotate_open_queries(executable, directory, site_name):
    """Label a site's open queries in a spreadsheet, and return them as expected.csv lists them."""
    file, annotator = directory / "queries.csv", f"Annotator {site_name}"
    run_command(executable, directory, "labels", "export", site_name, file)
    sheet = pd.read_csv(file)
    answers = pd.read_csv(directory / site_name / "answers.csv")
    sheet["label"] = sheet.merge(answers, how="left", validate="one_to_one")["outcome"]
    sheet.to_csv(file, index=False)
    run_command(executable, directory, "labels", "import", site_name, file, "--who", annotator)
    file.unlink()
    return sheet[["age", "exercise", "label"]].assign(who=annotator)


def write_federation(executable, directory):
    """Run two studies over three sites: one spends a privacy budget, and one asks for labels."""
    address = ["--host=127.0.0.1", f"--port={free_port()}"]
    run_command(
        executable, directory, "provision", "--sites", ",".join(SITE_NAMES), *address, "--out=."
    )
    for seed, name in enumerate(SITE_NAMES):
        table = patients(300, seed)
        table.to_csv(directory / name / "answers.csv", index=False)
        table.loc[100:, "outcome"] = None
        table.to_csv(directory / name / "data.csv", index=False)
    study = {"label": "outcome", "enough": 1, **SCHEDULE}
    (directory / "study.toml").write_text(tomli_w.dumps(study))
    run = ["run", "server", "--study=study.toml"]
    labels = {name: [] for name in SITE_NAMES}

    with tempfile.TemporaryDirectory() as log_directory, ExitStack() as stack:

        def start_process(*arguments):
            log = Path(log_directory) / "-".join(arguments[:2])
            process = Process([executable, *arguments], log, cwd=directory)
            stack.callback(process.stop)
            return process

        def has_open_queries(round_number):
            assert coordinator.popen.poll() is None, coordinator.log.read_text()
            file = directory / "run/progress.json"
            sites = json.loads(file.read_text()).values() if file.exists() else []
            waiting = [site for site in sites if site["round"] == round_number and site["waiting"]]
            return len(waiting) == len(SITE_NAMES)

        start_process("server", "server").says("Listening")
        for name in SITE_NAMES:
            start_process("site", name, f"--data={name}/data.csv")
        private = ["--set=epsilon=4", "--set=budget=0", "--set=rounds=1"]
        run_command(executable, directory, *run, *private, "--out=private-run")
        coordinator = start_process(*run, "--out=run")
        for round_number in range(1, study["rounds"] + 1):
            until(lambda round_number=round_number: has_open_queries(round_number))
            for name in SITE_NAMES:
                labels[name].append(annotate_open_queries(executable, directory, name))
        coordinator.ends_with(0)

    for name, sheets in labels.items():
        pd.concat(sheets).to_csv(directory / name / "expected.csv", index=False)
    write_expected_probabilities(executable, directory, "A/data.csv")
    remove_certificate_expiry(directory)


def remove_certificate_expiry(directory):
    """Sign the release's certificates again, so that they are valid at any date.

    Names, extensions and the server's key stay. The authority gets a new key, since `provision`
    discards its own.
    """
    authority_key = ec.generate_private_key(ec.SECP384R1())
    for pattern, public_key in [("*/ca.crt", authority_key.public_key()), ("*/server.crt", None)]:
        files = list(directory.glob(pattern))
        original = x509.load_pem_x509_certificate(files[0].read_bytes())
        builder = x509.CertificateBuilder(
            issuer_name=original.issuer,
            subject_name=original.subject,
            public_key=public_key or original.public_key(),
            serial_number=original.serial_number,
            not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
            not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
            extensions=list(original.extensions),
        )
        certificate = builder.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM)
        for file in files:
            file.write_bytes(certificate)


def filter_member(member):
    if any(map(Path(member.name).match, EXCLUDED)):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    kinds = [*SIMULATIONS, "federation"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="The prefix of the archives' names.")
    parser.add_argument("executable", type=Path, help="That release's `fedlantern`.")
    parser.add_argument("kinds", nargs="*", choices=kinds, help="If none is given, all.")
    arguments = parser.parse_args()
    executable = arguments.executable.absolute()
    for kind in arguments.kinds or kinds:
        archive_path = Path(__file__).with_name(f"{arguments.commit}-{kind}.tar.xz")
        with tempfile.TemporaryDirectory(prefix="release-") as directory:
            if kind == "federation":
                write_federation(executable, Path(directory))
            else:
                write_simulation(executable, Path(directory), kind)
            with tarfile.open(archive_path, "w:xz") as archive:
                archive.add(directory, ".", filter=filter_member)
        print(f"{archive_path}: {archive_path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()

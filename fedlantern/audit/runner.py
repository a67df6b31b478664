"""An audit from end to end: simulate, attack, score, and write the results."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from common.errors import UserError
from common.files import write_atomically
from common.formats.starting_point import with_inherited_settings
from common.learning.devices import choose_device
from common.modalities.table.parsing.tables import Source
from common.progress import silenced
from common.strategies import strategy_for
from common.study import Study
from common.study.files import anchored
from fedlantern.api.simulation import Data, resolve_arguments
from fedlantern.audit.attacks import run_attacks
from fedlantern.audit.scoring import score_evidence
from fedlantern.audit.simulation import simulate_with_canaries
from fedlantern.audit.verdict import Outcome, judge_results

log = logging.getLogger("fedlantern.audit")

RESULTS_FILE = "privacy-audit.csv"
LEADING_COLUMNS = ["attack", "target", "advantage", "tpr_at_1_percent_fpr"]


@dataclass(frozen=True)
class PrivacyAudit:
    """The results of `audit_privacy`."""

    results: pd.DataFrame  # the lines of privacy-audit.csv
    outcome: Outcome
    verdict: str  # the text that the command prints


def audit_privacy(
    data: Data | Sequence[Data] = (),
    label: str | None = None,
    *,
    out: str | Path,
    test: Data | None = None,
    study: str | Path | None = None,
    **settings: object,
) -> PrivacyAudit:
    """Simulate a study with real sites' protections, and attack what its coordinator sees.

    Args:
        data: One data frame or path to split over the sites, or a list with one for each site.
        label: The column to predict.
        out: The directory in which to write privacy-audit.csv.
        test: Test rows. By default a share of `data` is held out.
        study: A study file.
        **settings: Those of docs/settings.md, with `_` for `-`. They override `study`.

    Returns:
        One line for each attack, target and secret, and the verdict.
    """
    resolved, sources, test_rows = resolve_arguments(data, label, test, study, settings)
    return run_audit(resolved, Path(out), sources, test_rows)


def run_audit(
    study: Study, output_directory: Path, sources: Sequence[Source] = (), test: Source | None = None
) -> PrivacyAudit:
    """`sources` and `test` replace the study's files, for data that is already in memory."""
    study = with_inherited_settings(anchored(study, Path.cwd()), None)
    choose_device(study.device)
    strategy_for(study)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {output_directory}: {error.strerror}.") from None
    lines = []
    # The run is discarded: its model and its metrics come from partly randomised labels.
    with TemporaryDirectory(dir=output_directory, ignore_cleanup_errors=True) as run_directory:
        log.info("Simulating the study, with canary rows.")
        with silenced(below=logging.WARNING):
            context, games = simulate_with_canaries(study, Path(run_directory), sources, test)
        for challenge, bits in games:
            log.info("Attacking the %s of %d rows.", challenge.secret, challenge.is_trial.sum())
            for name, target, evidence in run_attacks(context, challenge):
                score = score_evidence(evidence, challenge.is_trial, bits)
                line = {"attack": name, "target": target, "secret": challenge.secret.value}
                lines.append(line | score._asdict())
    if not lines:
        raise UserError("No row was labelled, so there is nothing to attack.")
    results = pd.DataFrame(lines).set_index(LEADING_COLUMNS).reset_index().round(4)
    write_atomically(output_directory / RESULTS_FILE, results.to_csv(index=False))
    return PrivacyAudit(results, *judge_results(results))

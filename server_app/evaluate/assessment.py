"""One round's rows in metrics.csv and sites.csv, and its rules."""

import logging
from collections.abc import Iterable, Mapping

from common.files import write_atomically
from common.formats.checkpoint import Checkpoint
from common.formats.run_folder import METRICS, RULES, SITE_SEPARATOR, SITES, Figures
from server_app.evaluate.evaluation import NO_SCORES, SMALL_CLASS, Evaluation
from server_app.evaluate.files import write_calibration
from server_app.evaluate.results import flatten_metrics
from server_app.explain import rules
from server_app.explain.findings import means_of
from server_app.output.run_folder import RunFolder

log = logging.getLogger("fedlantern.server")


class Assessment:
    """What is known of one round's model, apart from its evaluation."""

    def __init__(
        self,
        state: Checkpoint,
        sites: Iterable[str],
        by_site: Mapping[str, Figures],
        rule_counts: rules.RuleCounts,
        folder: RunFolder,
    ) -> None:
        """`sites` have reviewed the model, and `by_site` has the measures of their explanations."""
        self._state, self._folder, self.round = state, folder, state.round
        self._counts, self.rules = rule_counts, rules.final_rules(rule_counts)
        statuses = {} if state.study.evaluate else state.statuses
        labels = {site: status.labels for site, status in statuses.items()}
        self._site_rows = {
            site: {"round": state.round, "site": site, "labels": labels.get(site)}
            | by_site.get(site, {})
            for site in sites
        }
        self._row: Figures = {
            "round": state.round,
            "labels": sum(labels.values()),
            "seconds": round(state.seconds, 3),
            "bytes_up": state.bytes_up,
            "sites": len(self._site_rows),
            **means_of(list(by_site.values())),
        }

    def record(self, outcome: Evaluation | str) -> None:
        """Write the round's rows and files. `outcome` is its evaluation, or why it has none."""
        state, folder = self._state, self._folder
        evaluation = None if isinstance(outcome, str) else outcome
        row = self._row | rules.figures(self._counts) | self._build_metric_columns(outcome)
        if self._counts:
            precisions = evaluation.results.describe_rule_precisions() if evaluation else {}
            text = rules.rules_text(self._counts, precisions, state.agreed)
            write_atomically(folder.path / RULES, text, sync=False)
        write_calibration(folder.path, evaluation)
        by_site = evaluation.groups.get("site", {}) if evaluation else {}
        for site in by_site.keys() & self._site_rows.keys():
            row_count = round(by_site[site]["accuracy"].row_count)
            self._site_rows[site] |= flatten_metrics(by_site[site]) | {"test_rows": row_count}
        folder.add_lines(SITES, self._site_rows.values())
        folder.add_lines(METRICS, [row])
        if not state.study.evaluate:
            is_noisy = bool(evaluation and evaluation.results.is_noisy)
            progress = row["round"], state.study.rounds, row["labels"]
            log.info("round %2d/%d  %5d labels%s", *progress, _format_metrics(row, is_noisy))

    def _build_metric_columns(self, outcome: Evaluation | str) -> Figures:
        if isinstance(outcome, str):
            return {"withheld": outcome}
        columns = outcome.results.build_row() | {"test_sites": SITE_SEPARATOR.join(outcome.sites)}
        if not outcome.results.has_auroc:
            columns["withheld"] = NO_SCORES if self._state.study.dp_sgd else SMALL_CLASS
        return columns


def _format_metrics(row: Figures, is_noisy: bool) -> str:
    """Noisy metrics come with their intervals, which can be wide."""
    text = ""
    for title, key in {"accuracy": "accuracy", "AUROC": "auroc", "drift": "edi"}.items():
        if row.get(key) is not None:
            text += f"  {title} {row[key]:.3f}"
        if is_noisy and f"{key}_low" in row:
            text += f" ({row[f'{key}_low']:.2f}-{row[f'{key}_high']:.2f})"
    return text

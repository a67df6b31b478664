"""What the report says, read from a run folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from common.errors import UserError
from common.formats import model_folder
from common.formats import run_folder as files
from common.formats.status import RunStatus, read_status
from common.modalities.schema import Schema
from common.study import Study
from fedlantern.report.charts import LineChart
from fedlantern.report.evidence import Evidence, Score, Scores, sort_worst_first
from fedlantern.report.explanation import FAITHFUL, SharedExplanation
from fedlantern.report.participation import in_order
from fedlantern.report.thresholds import Confusion, calibration_chart, threshold_charts
from fedlantern.report.words import counted

SITES_COMPARED, DIFFERENCES_SHOWN, DEPARTURES_SHOWN = 12, 3, 3
RANDOM_RUN = "random-labels"  # inside a run folder: the same study, with labels chosen at random


class Outlier(NamedTuple):
    site: str
    drift: float
    differences: pd.DataFrame
    departure: str  # how its labels differ from the other sites', or empty


@dataclass(frozen=True)
class Contents:
    study: Study
    schema: Schema
    status: RunStatus
    metrics: pd.DataFrame
    random_metrics: pd.DataFrame | None
    sites: pd.DataFrame
    final_scores: pd.DataFrame | None
    confusion: Confusion | None
    probability_charts: dict[str, LineChart]
    calibration_row_count: float
    explanation: SharedExplanation | None
    differences: pd.DataFrame | None
    rules: str | None
    notices: list[tuple[int, str]]  # after which round, and what

    @property
    def evaluated(self) -> str | None:
        """The name of the run that made the model, if this one only scored it."""
        return Path(self.study.evaluate).name if self.study.evaluate else None

    @property
    def is_evaluation(self) -> bool:
        return self.evaluated is not None

    @property
    def has_sites(self) -> bool:
        """Not if a model was only scored on a file."""
        return not (self.is_evaluation and self.status.simulation)

    @property
    def has_model(self) -> bool:
        return any(own.last_round for own in self.status.sites.values()) or bool(
            self.evidence.overall
        )

    @property
    def positive(self) -> str | None:
        number = self.schema.positive_class
        return None if number is None else self.schema.classes[number]

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.of(self.last, self.latest_by_site, self.final_scores)

    @property
    def primary_metric(self) -> str:
        """The metric that the study targets, or else the one that suits its classes."""
        overall = self.evidence.overall
        is_imbalanced = self.evidence.is_imbalanced(len(self.schema.classes))
        if self.study.target and self.study.target_score in overall.keys() - {"accuracy"}:
            return self.study.target_score
        if self.positive is None:
            is_known = "balanced_accuracy" in overall
            return "balanced_accuracy" if is_imbalanced and is_known else "accuracy"
        if self.schema.threshold is not None:
            return "sensitivity"
        if not is_imbalanced:
            return "accuracy"
        sensitivity = overall.get("sensitivity")
        is_positive_common = sensitivity and 2 * sensitivity.rows > overall["accuracy"].rows
        return "specificity" if is_positive_common else "sensitivity"

    @property
    def group_metric(self) -> str:
        """The metric by which sites and subgroups are compared. A site gives only these two."""
        has_auroc = any("auroc" in scores for scores in self.evidence.by("site").values())
        return "auroc" if has_auroc and self.primary_metric != "accuracy" else "accuracy"

    @property
    def site_scores(self) -> dict[str, Scores]:
        """Every site, the worst first. One that gave no score comes last, with none."""
        sites = {site: dict[str, Score]() for site in in_order(self.status.sites)}
        scores = sites | self.evidence.by("site")
        return sort_worst_first(scores, self.group_metric, self.evidence.site_gap)

    @cached_property
    def unscored_sites(self) -> dict[str, str]:
        """Why a site has no score."""
        reviewers = set(self.latest_by_site["site"])
        return {
            site: "Too few labelled rows to score"
            if site in reviewers
            else "It did not evaluate the model"
            for site, scores in self.site_scores.items()
            if not scores
        }

    @property
    def data_warnings(self) -> list[str]:
        """How the rows of an evaluated file differ from the training rows."""
        notices = [] if self.has_sites else self.notices
        return [text for _, text in notices if not text.startswith("Finished")]

    @property
    def calibrated_class(self) -> str:
        """Whose probability is calibrated. Earlier versions counted a row once for each class."""
        if self.positive is not None:
            return f"“{self.positive}”"
        is_per_class = self.calibration_row_count > 1.5 * self.last["test_rows"]
        return "each class" if is_per_class else "the predicted class"

    @property
    def is_too_small(self) -> bool:
        return self.status.state == "finished" and not self.evidence.is_enough

    @property
    def is_conclusive(self) -> bool:
        return self.status.state == "finished" and self.evidence.is_enough

    @property
    def is_unfaithful(self) -> bool:
        return bool(self.last["agreement"] < FAITHFUL)

    @property
    def departures_by_site(self) -> dict[str, str]:
        """How a site's labels follow a column unlike most sites', by descending local drift."""
        latest = self.latest_by_site.dropna(subset="differs_how")
        return {
            line["site"]: f"labels follow {line['differs_on']} {line['differs_how']} "
            f"than at most sites (local drift {line['local_edi']:.2f})."
            for _, line in latest.sort_values("local_edi", ascending=False).iterrows()
        }

    @property
    def departures(self) -> list[str]:
        """Sentences on the largest of `departures_by_site`, and on how many others there are."""
        texts = [f"At {site}, the {text}" for site, text in self.departures_by_site.items()]
        if len(texts) <= DEPARTURES_SHOWN:
            return texts
        rest = counted(len(texts) - DEPARTURES_SHOWN, "more site")
        return [*texts[:DEPARTURES_SHOWN], f"The labels also differ at {rest}."]

    @property
    def withheld(self) -> str:
        """Why some of the last model's scores are missing."""
        return "" if pd.isna(why := self.last["withheld"]) else str(why)

    @property
    def curves(self) -> pd.DataFrame:
        """Without scores that only the last of several rounds has."""
        curves = self.metrics
        return curves.loc[:, curves.count() >= min(len(curves), 2)].reindex(columns=curves.columns)

    @property
    def is_noisy(self) -> bool:
        """Whether counts of held-out labels carried noise."""
        return self.study.protects_labels(simulated=bool(self.status.simulation))

    @property
    def test_sites(self) -> str:
        """The sites behind the last model's metrics, in words. Empty if they were not recorded."""
        if pd.isna(names := self.last["test_sites"]) or self.study.test:
            return ""
        sites = set(filter(None, str(names).split(files.SITE_SEPARATOR)))
        if not (others := self.status.sites.keys() - sites):
            return "every site"
        return f"{', '.join(sorted(sites))}, and not from {', '.join(sorted(others))}" * bool(sites)

    @property
    def has_evaluation_budget(self) -> bool:
        """Not if the run's noise is of a release that had no accountant."""
        return self.is_noisy and bool(self.metrics["test_sites"].dropna().astype(bool).any())

    @property
    def against_random(self) -> pd.DataFrame | None:
        """The accuracy with chosen and with random labels, at each count that both reached."""
        if self.random_metrics is None:
            return None
        chosen, random = (
            run[["labels", "accuracy"]].dropna().rename(columns={"accuracy": name})
            for name, run in {"chosen": self.metrics, "random": self.random_metrics}.items()
        )
        return chosen.merge(random, on="labels")

    @property
    def latest_by_site(self) -> pd.DataFrame:
        """The lines of the sites that reviewed the last model."""
        return self.sites.loc[self.sites["round"].eq(self.last["round"])]

    @property
    def drift(self) -> pd.DataFrame:
        """By round: all sites' mean, and the three sites that have drifted most."""
        by_site = self.sites.pivot_table("edi", "round", "site", dropna=False)
        farthest = by_site[by_site.mean().nlargest(3).index].rename(columns="“{}”".format)
        mean = self.metrics.set_index("round")["edi"].rename("All sites")
        return pd.concat([mean, farthest], axis=1).rename_axis("round").reset_index()

    @property
    def last(self) -> pd.Series:
        """All empty before a round is scored."""
        return self.metrics.reindex([len(self.metrics) - 1]).iloc[0]

    @property
    def outliers(self) -> list[Outlier]:
        """Every site whose labels differ, then those whose explanations have drifted most."""
        if self.differences is None:
            return []
        latest = self.sites.drop_duplicates("site", keep="last").set_index("site")
        drifts, departures = latest["unaligned_edi"].fillna(latest["edi"]), self.departures_by_site
        drifted = drifts.drop(list(departures)).dropna().nlargest(SITES_COMPARED)
        largest = self.differences.sort_values("divergence", ascending=False, kind="stable")
        largest = largest.drop_duplicates(["site", "feature"])
        return [
            Outlier(
                site,
                drifts[site],
                largest[largest["site"] == site].head(DIFFERENCES_SHOWN),
                departures.get(site, ""),
            )
            for site in [*departures, *drifted.index]
        ]

    def sites_behind(self, class_name: str) -> int | None:
        if self.differences is None:
            return None
        own = self.differences[self.differences["class"] == class_name]
        return own["site"].nunique()


def read_contents(folder: Path) -> Contents:
    study, schema = model_folder.read_description(folder)
    status = read_status(folder) or RunStatus(state="finished")  # a model's folder has none
    if not (folder / files.METRICS).exists() and status.state == "finished":
        raise UserError(
            f"{folder} holds a model but no {files.METRICS}. The coordinator has the report."
        )

    def lines(name: str, *, wanted: bool = True) -> pd.DataFrame | None:
        found = files.read_lines(folder / name) if wanted and (folder / name).exists() else None
        return None if found is None or found.empty else found

    def rounds(name: str) -> pd.DataFrame:
        found = lines(name)
        return pd.DataFrame(columns=files.COLUMNS[name], dtype=float) if found is None else found

    def text(name: str) -> str:
        return (folder / name).read_text("utf-8") if (folder / name).exists() else ""

    # In a resumed run these are of an earlier model, until it finishes again.
    scores, confusion, thresholds = (
        lines(name, wanted=status.state == "finished") for name in files.EVIDENCE
    )
    drawn = {} if thresholds is None else threshold_charts(thresholds)
    if (calibration := lines(files.CALIBRATION)) is not None:
        drawn["calibration"] = calibration_chart(calibration)
    trains = not study.evaluate
    notices = (line.partition("\t") for line in text(files.NOTICES).splitlines())
    return Contents(
        study=study,
        schema=schema,
        status=status,
        metrics=rounds(files.METRICS),
        random_metrics=lines(f"{RANDOM_RUN}/{files.METRICS}"),
        sites=rounds(files.SITES),
        final_scores=scores,
        confusion=None if confusion is None else Confusion.of(confusion, schema.classes),
        probability_charts=drawn,
        calibration_row_count=0 if calibration is None else calibration["rows"].sum(),
        explanation=SharedExplanation.read(folder, schema) if trains else None,
        differences=lines(files.DIFFERENCES),
        rules=text(files.RULES) if trains else None,
        notices=[(int(after), notice) for after, _, notice in notices],
    )

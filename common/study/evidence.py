"""The settings for how the finished model decides, and how it is scored."""

import re

from pydantic import field_validator

from common.study.fields import Settings, Text, setting

AIMS = ("sensitivity", "specificity", "precision")


class EvidenceSettings(Settings):
    threshold: Text | None = setting(
        None,
        "The probability from which the `positive` class is predicted, or an aim: "
        "`sensitivity:0.9`, `specificity:0.9` or `precision:0.9`. If unset, the likeliest is.",
    )
    evaluate: Text | None = setting(
        None, "A run folder whose model is only scored. The option `--evaluate` sets it."
    )

    @field_validator("threshold")
    @classmethod
    def _probability_or_aim(cls, threshold: str | None) -> str | None:
        found = re.fullmatch(rf"(({'|'.join(AIMS)}): ?)?(\d*\.?\d+(e-\d+)?)", threshold or "0.5")
        if found and 0 < float(found[3]) < 1 + 1e-9 * bool(found[1]):
            return threshold
        raise ValueError("use a probability between 0 and 1, or an aim such as sensitivity:0.9")

    @property
    def aim(self) -> tuple[str, float] | None:
        score, colon, least = (self.threshold or "").partition(":")
        return (score, float(least)) if colon else None

    @property
    def fixed_threshold(self) -> float | None:
        return float(self.threshold) if self.threshold and not self.aim else None

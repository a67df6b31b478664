"""How a model is trained. Each modality has a recipe, from which each exchange gets its plan."""

import math
from dataclasses import dataclass

from common.record import Record
from common.study.training import TrainingSettings

RARE = 0.02  # the share of the rows below which a class is rare
# The labels from which pseudo_labels are phased in. A weaker model's would entrench its mistakes.
PSEUDO_LABELS_FROM, PSEUDO_LABELS_FROM_A_CLASS = 200, 50
PSEUDO_LABELS_IN_FULL = 2.5  # times as many


class Plan(Record):
    steps: int
    batch_share: float = 1  # of a full batch, so that whole steps add up to the study's `epochs`
    learning_rate: float
    drift_gain: float
    weight_decay: float
    pseudo_labels: float
    reserve: float = 0  # the share of a site's first labels that it still holds back
    labels: int = 1  # in the whole federation
    rare_classes: list[int] = []  # likewise


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    learning_rate: float
    epochs: float = 4
    batch_size: int = 128
    min_steps: int = 8  # in an exchange, unless the study sets `epochs`
    prior_precision: float = 0.0  # weight decay times the number of labels
    input_dropout: float = 0.0
    shift: float = 0.0  # how far images are moved at random, as a share of their side
    pseudo_labels: float = 0.0  # pool rows that the global model may label, for each real label
    least_share: float = 0.0  # of an even share of the batches, that a rare class is brought up to
    rate_boost_until: int = 0  # with fewer labels than this, the rate is up to twice as high
    shortens: float = 0.0  # the power by which many local steps lower the rate late in a run
    preconditioned: bool = False  # by the federation's squared gradients, for an `Ensemble`
    reserve: float = 0.0  # the share of a site's first labels that judges the blend first
    server_momentum: float = 0.5
    drift_correction: bool = True
    final_rate: float = 0.2  # the share of the learning rate that is left in the last round

    def plan(
        self,
        study: TrainingSettings,
        round_: int,
        labels: int,
        sites: int,
        classes: int,
        inherited: int = 0,
    ) -> Plan:
        """The next exchange's. Every site takes the same steps, or large ones would count twice.

        `inherited` are the labels behind the first weights. They need no steps, but ease the prior.
        """
        progress = (round_ - 1) / max(study.rounds - 1, 1)
        batches = self.epochs / study.exchanges * labels / sites / self.batch_size
        steps, batch_share = max(self.min_steps, math.ceil(batches)), 1.0
        if study.epochs:
            # Where all rows fit in one batch, a step is a whole pass.
            batches = max(batches, self.epochs / study.exchanges)
            steps = math.ceil(batches)
            batch_share = batches / steps
        # Many local steps let skewed sites drift apart, so they shorten as the run goes on.
        brevity = min(self.min_steps / steps, 1) ** self.shortens
        decay = (1 - (1 - self.final_rate) * progress**2) * brevity ** min(1, 1.3 * progress)
        labels += inherited
        boost = min(max(self.rate_boost_until / max(labels, 1), 1), 2)
        phased_in_from = max(PSEUDO_LABELS_FROM, PSEUDO_LABELS_FROM_A_CLASS * classes)
        readiness = (labels / phased_in_from - 1) / (PSEUDO_LABELS_IN_FULL - 1)
        return Plan(
            steps=steps,
            batch_share=batch_share,
            labels=max(labels, 1),
            learning_rate=self.learning_rate * decay * boost,
            # With few steps, a full correction and server momentum swing against each other.
            drift_gain=0.5 if self.preconditioned else 1 - brevity / 2,
            weight_decay=self.prior_precision / max(labels, 100),
            pseudo_labels=self.pseudo_labels * min(max(readiness, 0), 1),
        )

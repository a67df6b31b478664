"""Gaussian noise on the training statistics, in proportion to one row's bounded contribution."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from client_app.privacy.ledger import Ledger, noise
from common.data.row_keys import digest
from common.protocol.statistics.bounded import BoundedStatistic
from common.protocol.statistics.protocol import Sources, compute_exact_part
from common.protocol.statistics.vectors import Amount
from common.record import Array

_LATEST = -1  # the step of the note that holds a cumulative statistic's last release


@dataclass(frozen=True)
class TrainingNoise:
    """Releases one site's parts of the bounded statistics of one run."""

    ledger: Ledger
    simulated: bool

    def release(self, statistic: BoundedStatistic, sources: Sources, fraction: float) -> Amount:
        """Return the site's part with noise, which a repeated request gets again.

        Args:
            statistic: The question.
            sources: The site's data.
            fraction: The site's fraction of the total's noise variance. If a repeated request
                needs a larger one, more noise is added to the stored answer.

        Returns:
            The values, and the largest noise variance among them.
        """
        store, run, name = self.ledger.store, self.ledger.run, f"noisy {statistic.subject}"
        saved = store.recall(run, name, statistic.step)
        answer = (
            safetensors.numpy.load(saved)
            if saved
            else self._create_answer(statistic, sources, name)
        )
        if (missing_fraction := fraction - answer["fraction"].item()) > 0:
            scale = statistic.get_noise_multiplier(sources) * statistic.get_row_bound(sources)
            deviation = np.sqrt(missing_fraction) * scale
            values = answer["values"] + deviation * self._draw_noise(
                statistic, sources, bool(saved)
            )
            answer |= {
                "values": values.astype(np.float32),
                "variance": answer["variance"] + np.max(deviation) ** 2,
                "fraction": np.array([fraction], np.float64),
            }
            content = safetensors.numpy.save(answer)
            with store.transaction():
                store.note(run, name, content, statistic.step)
                if statistic.is_cumulative and not saved:
                    store.note(run, name, content, _LATEST)
                # A resumed run replays one round at most.
                oldest = statistic.step - self.ledger.study.exchanges
                store.forget(run, name, before=oldest, except_step=_LATEST)
        return Amount(answer["values"].astype(np.float64), answer["variance"].item())

    def _create_answer(
        self, statistic: BoundedStatistic, sources: Sources, name: str
    ) -> dict[str, Array]:
        """Return a new step's answer, before its own noise is added."""
        exact = compute_exact_part(statistic, sources)
        answer = {"values": exact, "variance": np.zeros(1), "fraction": np.zeros(1)}
        if not statistic.is_cumulative:
            return answer
        if saved := self.ledger.store.recall(self.ledger.run, name, _LATEST):
            latest = safetensors.numpy.load(saved)
            answer["values"] = exact + (latest["values"] - latest["exact"])
            answer["variance"] = latest["variance"]
        return answer | {"exact": exact}

    def _draw_noise(self, statistic: BoundedStatistic, sources: Sources, is_repeat: bool) -> Array:
        """Return standard normal values. Only a simulated site derives them from the seed."""
        if not self.simulated:
            return noise(statistic.shape)
        stream = self.ledger.study.seed, sources.data.keys[0], statistic.subject, statistic.step
        seed = digest(" ".join(map(str, (*stream, is_repeat))).encode())
        return np.random.default_rng(seed).standard_normal(statistic.shape, np.float32)

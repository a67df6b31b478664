"""One site on made-up data, spoken to directly. Nothing here needs Flower to be installed."""

from pathlib import Path

import numpy as np
import pandas as pd

from client_app.simulation.sites import simulated_sites
from common.models import build_model
from common.protocol import wire
from common.protocol.replies import Update
from common.protocol.requests import Ask, Count, Join, Open, Review, Sum, Train
from common.protocol.statistics.vectors import from_vector
from common.study import Study
from server_app.federation.summing import Question, Summed
from server_app.schema import survey
from server_app.schema.agreement import agree_schema

KINDS = ["table", "text", "image"]


def made_up_table(rows: int, columns: int) -> pd.DataFrame:
    cells = np.random.default_rng(0).normal(size=(columns, rows)).round(4)
    table = pd.DataFrame(cells.T, copy=False).add_prefix("x")
    return table.assign(label=np.where(cells[0] + cells[1] * cells[2] > 0, "yes", "no"))


def made_up(kind: str, rows: int, folder: Path, columns: int = 100):
    """A source, and the settings that go with it."""
    random = np.random.default_rng(0)
    if kind == "table":
        return made_up_table(rows, columns), {"label": "label"}
    labels = random.integers(2, size=rows)
    if kind == "text":
        words = random.zipf(1.3, (rows, 30)) % 5_000 + labels[:, None] * (np.arange(30) < 5)
        notes = [
            " ".join(
                f"w{chr(97 + n % 26)}{chr(97 + n // 26 % 26)}{chr(97 + n // 676)}" for n in row
            )
            for row in words.tolist()
        ]
        return pd.DataFrame({"note": notes, "label": labels}), {"label": "label", "text": "note"}
    pixels = random.integers(0, 128, (rows, 28, 28), dtype=np.uint8)
    pixels[:, 8:16, 4:12] += (labels * 100).astype(np.uint8)[:, None, None]
    np.savez(folder / "images.npz", x_train=pixels, y_train=labels)
    return folder / "images.npz", {}


class LoneSite:
    def __init__(self, kind: str, rows: int, device: str, folder: Path, **settings) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        source, own = made_up(kind, rows, folder)
        self.study = Study(sites=1, initial="200", device=device, encoder="none").changed(
            own | settings
        )
        [self.site] = simulated_sites(self.study, folder, [source])
        profile = self.ask(Open(study=self.study))
        draft = agree_schema(self.study, {"a": profile})
        schema = survey.surveyed(draft, self.study, {"a": profile.rows}, self._add_up)
        self.ask(Join(run="run", study=self.study, agreed=schema))
        if wanted := survey.other_inputs(schema):
            [moments] = self._add_up(Question("inputs", wanted), joined=True).totals.values()
            schema = survey.with_other_inputs(schema, moments, profile.rows)
        self.schema = schema
        self.participant = self.site.participant("run")
        self.weights = build_model(self.study, schema).weights()

    def ask(self, request):
        return wire.decode(self.site.handle(wire.encode(request)), wire.REPLY)

    def _add_up(self, question: Question, *, joined: bool = False) -> Summed:
        wanted = Sum(step=question.step, statistics=question.statistics)
        reply = self.ask(Count(run="run", study=None if joined else self.study, sum=wanted))
        return Summed({"a": reply}, from_vector(reply.vector, wanted.statistics), frozenset("a"))

    def exchange(
        self, step: int, *, steps: int = 8, quota: int = 0, review: bool = False, prior=None
    ) -> Update:
        """From `self.weights`, which it leaves as they are."""
        plan = self.participant.trainer.recipe.plan(self.study, 1, int(self.study.initial), 1, 2)
        plan = plan.model_copy(update={"steps": steps})
        moments = {k: np.float32(getattr(self.schema, k)) for k in ("centres", "spreads")}
        request = Train(
            run="run",
            round=step,
            step=step,
            saved_step=0,
            weights=self.weights,
            plan=plan if steps else None,
            ask=Ask(quota=quota, model_is_trained=True, classes_found=2, classes_scarce=0)
            if quota
            else None,
            review=Review(
                prior=prior,
                alignment=1,
                thorough=True,
                draft_rules=self.schema.has_only_columns,
                **moments,
            )
            if review
            else None,
        )
        reply = self.ask(request)
        assert isinstance(reply, Update), reply
        return reply

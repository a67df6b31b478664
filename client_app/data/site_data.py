"""What a site brings to a study."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Protocol

from client_app.labels.oracles import Oracle
from common.data.dataset import Dataset
from common.modalities.schema import Schema
from common.study import Study

if TYPE_CHECKING:  # they bring in PyTorch
    from client_app.data.cache import Cache
    from common.modalities.embedding import Embedder
    from common.modalities.encoded import Encoded


@dataclass(frozen=True)
class SiteData:
    training: Dataset  # its unlabelled rows are the pool
    held_out: Dataset  # never trained on
    classes: list[str]  # those that may be named to the coordinator
    oracle: Oracle | None  # beside people, who write to the store in their own time
    dealt: bool = False  # `held_out` is a share of a common test set, and not the site's own rows
    drawn: bool = False  # at random from one file, so its units are those of the other sites
    cache: Cache | None = None
    basis: str = ""  # all that these rows follow from, for the cache
    giveaways: list[str] = field(default_factory=list)  # columns that give the label away
    rare: list[str] = field(default_factory=list)  # labels that count as none, unless a class
    whole: Dataset | None = None  # both sides, at a real site

    def encoded(self, side: Dataset, schema: Schema, embed: Embedder | None) -> Encoded:
        from common.modalities.encoded import encode

        make = partial(encode, side, schema, embed)
        if self.cache is None:
            return make()
        slot = "training" if side is self.training else "held-out"
        return self.cache.encoded(slot, self.basis + schema.model_dump_json(), make)


class DataSource(Protocol):
    """Where a site's rows come from: a share of a simulation, or its operator's file."""

    @property
    def federation_size(self) -> int | None: ...

    def site_data(self, study: Study) -> SiteData:
        """The same object for as long as the data and the study stay the same."""

"""What a site says of its own data, from which the coordinator drafts a schema."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from pydantic import Field

from common.data.dataset import ColumnKind
from common.limits import MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, MAX_SITES
from common.record import Disclosure, Guard, Record

RowCount = Annotated[int, Field(ge=0, le=MAX_ROWS)]
Logarithm = Annotated[float, Field(ge=-500, le=500)]
_LAYOUT = Disclosure(
    "At the start",
    "The site's name and number of rows, its columns' names and kinds, and its encoder's hash",
    "Columns in `id`, `group` and `ignore` are not described.",
    under_dp_sgd="the same",
)
_NAMES = Disclosure(
    "At the start",
    "The names of classes, categories and words, without their counts",
    "Only those that the minimum count of the site's people have.",
    Guard.NAMES,
    under_dp_sgd="with noise",
)
_TYPICAL = Disclosure(
    "At the start",
    "Each number's median and spread, to tell other units. The images' size, colour and range",
    "In round numbers. A median is in steps of 9%, and needs four times the minimum count.",
)
_GIVEAWAYS = Disclosure(
    "At the start", "The columns that give the label away", "Only the columns' names."
)
Names = Annotated[list[str], _NAMES]


# From lists of names, with the people who have each, to those that may leave the site.
NameFilter = Callable[[Mapping[str, Mapping[str, int]]], dict[str, list[str]]]


class ColumnProfile(Record):
    name: Annotated[str, _LAYOUT]
    kind: Annotated[ColumnKind, _LAYOUT]
    categories: Names = []
    # Of log2 of the magnitudes, zero aside: the median, and log2 of the interquartile range.
    typical: Annotated[tuple[Logarithm, Logarithm] | None, _TYPICAL] = None


class ImageProfile(Record):
    median_side: Annotated[int, _TYPICAL] = Field(32, ge=1)
    colour: Annotated[bool, _TYPICAL] = True
    levels: Annotated[tuple[float, float] | None, _TYPICAL] = None  # of black and of white


class Profile(Record):
    type: Literal["profile"] = "profile"
    site: Annotated[str, _LAYOUT] = Field(min_length=1, max_length=100)
    federation_size: Annotated[int | None, _LAYOUT] = Field(None, le=MAX_SITES)  # if simulated
    rows: Annotated[RowCount, _LAYOUT]
    embedding_width: Annotated[int | None, _LAYOUT] = None
    encoder_hash: Annotated[str | None, _LAYOUT] = Field(None, pattern="^[0-9a-f]{64}$")
    classes: Names = Field([], max_length=MAX_CLASSES)
    columns: list[ColumnProfile] = Field([], max_length=MAX_COLUMNS)
    words: Names = []
    image: ImageProfile | None = None
    giveaways: Annotated[list[str], _GIVEAWAYS] = Field([], max_length=MAX_COLUMNS)

    def without_units(self) -> Profile:
        """For a random share of one file, whose units cannot differ from the other shares'."""
        columns = [each.model_copy(update={"typical": None}) for each in self.columns]
        return self.model_copy(update={"columns": columns})

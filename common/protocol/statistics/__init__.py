"""The statistic seam: every federation-wide quantity, as an array that sites add up under masks.

A request lists the statistics that it wants, and the reply holds them all in one vector. There are
no plug-ins, since this list is also the account of what leaves a site.
"""

from typing import Annotated, get_args

from pydantic import Field

from common.protocol.statistics.probe import ProbeSums, VectorMoments, VectorProducts
from common.protocol.statistics.protocol import Statistic
from common.protocol.statistics.rules import RuleAgreement, RuleCoverage, RuleLabels
from common.protocol.statistics.scores import (
    CellCounts,
    ConfusionCounts,
    CorrectCounts,
    OutcomeCounts,
    PredictedCounts,
    RankSums,
    RowCounts,
    ScoreHistogram,
)
from common.protocol.statistics.surrogate import SurrogateGradient
from common.protocol.statistics.survey import (
    CategoryCounts,
    InputMoments,
    Magnitudes,
    Refinement,
    WordFrequencies,
)
from common.protocol.statistics.training import (
    BlendLosses,
    ClassesFound,
    GradientSquares,
    Margins,
    WeightChange,
)

AnyStatistic = (
    Magnitudes
    | Refinement
    | CategoryCounts
    | WordFrequencies
    | InputMoments
    | VectorMoments
    | VectorProducts
    | WeightChange
    | ProbeSums
    | GradientSquares
    | BlendLosses
    | ClassesFound
    | Margins
    | SurrogateGradient
    | RuleAgreement
    | RowCounts
    | PredictedCounts
    | ScoreHistogram
    | CorrectCounts
    | OutcomeCounts
    | RankSums
    | CellCounts
    | ConfusionCounts
    | RuleCoverage
    | RuleLabels
)
Wanted = Annotated[AnyStatistic, Field(discriminator="name")]
STATISTICS: tuple[type[Statistic], ...] = get_args(AnyStatistic)

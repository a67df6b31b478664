"""What scikit-learn asks of a fitted classifier. It is not inherited, since that import is slow."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.errors import UserError
from common.modalities.schema import Schema
from common.record import Array
from fedlantern.api.label_types import sorted_classes


class Probabilities(pd.DataFrame):
    """A data frame that also takes an array's `[:, 1]`, as scorers and their users write."""

    def __getitem__(self, key: Any) -> Any:
        return self.to_numpy()[key] if isinstance(key, tuple) else super().__getitem__(key)


class FittedClassifier(ABC):
    schema: Schema

    @abstractmethod
    def predict(self, rows: Any) -> pd.Series: ...

    @property
    def classes_(self) -> Array:
        classes = sorted_classes(self.schema).tolist()
        return np.array(classes, object if isinstance(classes[0], str) else None)

    @property
    def feature_names_in_(self) -> Array:
        return np.array(self.schema.column_names, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema.column_names)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of `predict`."""
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))

    def fit(self, X: Any, y: Any = None, **options: Any) -> NoReturn:
        """To do nothing would make a cross-validation look as if it had trained."""
        raise UserError(
            "This model is trained by a study, not by `fit`. To use it as it is where `fit` is "
            "called, wrap it in sklearn.frozen.FrozenEstimator."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(allow_nan=True, categorical=True, string=True),
        )

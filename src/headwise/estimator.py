"""The scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from headwise import api
from headwise.data.columns import text_columns
from headwise.data.table import cell_text, from_object
from headwise.errors import InputError
from headwise.loading import as_predictor
from headwise.metrics.calibration import probabilities


class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`headwise.train` for pipelines, searches and `cross_val_score`. `X` is a list of texts.

    `settings` holds any other keywords of `headwise.train`. After `fit`, `model_` is the model.
    """

    def __init__(
        self,
        *,
        base: str | None = None,
        arch: str | None = None,
        effort: str = "standard",
        time_limit: str | None = None,
        epochs: float | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.base = base
        self.arch = arch
        self.effort = effort
        self.time_limit = time_limit
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.seed = seed
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y)
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        self._names = [cell_text(label).strip() for label in self.classes_.tolist()]
        if "" in self._names or len({*self._names}) < len(self._names):
            raise InputError("Labels must not be blank, or differ only in outer spaces.")
        keywords = {
            "quiet": True,
            "task": "classify",
            "no_report": True,
            **self.get_params(),
            **(self.settings or {}),
        }
        del keywords["settings"]
        data = {"text": _texts(X), "label": [self._names[target] for target in targets]}
        self.model_ = as_predictor(api.train(data, **keywords), "The model")
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        card = self.model_.card
        known = probabilities(self.model_.logits(_texts(X)), card.calibration.temperature)
        # A class whose texts were all blank is in `classes_`, but not in the model.
        every = np.zeros((len(known), len(self.classes_)))
        every[:, [self._names.index(name) for name in card.labels]] = known
        return every

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best]
        return labels


def _texts(X: Any) -> list[str]:
    table = from_object(X)
    return table.texts(text_columns(table, None, count=1)[0])

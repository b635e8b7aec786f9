"""An architecture that wraps a scikit-learn classifier."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from idskit.sdk.estimators import EstimatorArchitecture


class Logistic(EstimatorArchitecture):
    """L2-regularized logistic regression."""

    l2: PositiveFloat = 1  # L2 regularization strength
    rounds: PositiveInt = 300  # maximum solver iterations

    def estimator(self, seed: int) -> Any:
        """Return the unfitted classifier. Its solver is deterministic, so `seed` is unused."""
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=1 / self.l2, max_iter=self.rounds)

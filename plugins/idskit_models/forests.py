"""The tree ensembles that are baselines in the DAE-BiLSTM paper, at scikit-learn's defaults."""

from typing import Any

from pydantic import Field

from idskit.sdk.estimators import EstimatorArchitecture


class RandomForest(EstimatorArchitecture):
    """scikit-learn's random forest."""

    trees: int = Field(100, ge=1)
    depth: int = Field(0, ge=0)  # 0 for no limit
    min_leaf_rows: int = Field(1, ge=1)

    def estimator(self, seed: int) -> Any:
        """Return an untrained classifier that uses every core."""
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(
            self.trees,
            max_depth=self.depth or None,
            min_samples_leaf=self.min_leaf_rows,
            random_state=seed,
            n_jobs=-1,
        )


class AdaBoost(EstimatorArchitecture):
    """scikit-learn's AdaBoost over decision trees of depth `depth`."""

    rounds: int = Field(50, ge=1)
    depth: int = Field(1, ge=1)
    learning_rate: float = Field(1, gt=0)

    def estimator(self, seed: int) -> Any:
        """Return an untrained classifier."""
        from sklearn.ensemble import AdaBoostClassifier
        from sklearn.tree import DecisionTreeClassifier

        return AdaBoostClassifier(
            DecisionTreeClassifier(max_depth=self.depth),
            n_estimators=self.rounds,
            learning_rate=self.learning_rate,
            random_state=seed,
        )

"""The built-in architectures and recipes."""

from pathlib import Path

from idskit.sdk import Component, hookimpl

IDSKIT_API = 1

ARCHITECTURES = (
    ("lightgbm", "boosting:LightGBM", "Gradient-boosted trees"),
    ("xgboost", "xgboost_trees:XGBoost", "Gradient-boosted trees by XGBoost"),
    ("random-forest", "forests:RandomForest", "Random forest"),
    ("adaboost", "forests:AdaBoost", "AdaBoost over shallow trees"),
    ("centres", "kmeans:Centres", "Distance to k-means clusters of benign flows"),
    ("ae-dtnn", "ae_dtnn:AeDtnn", "Autoencoder, dense layers and a Transformer encoder"),
    ("sae-am", "sae_am:SaeAm", "Sparse autoencoder with attention, then a perceptron"),
    ("dae-bilstm", "recurrent:DaeBiLstm", "Deep autoencoder, then a bidirectional LSTM"),
    ("bilstm", "recurrent:BiLstm", "Bidirectional LSTM over one flow's features"),
    ("cnn", "baselines:Cnn", "One-dimensional convolutional network"),
    ("autoencoder", "baselines:Autoencoder", "An autoencoder's encoder, with an output layer"),
    ("dnn", "baselines:Dnn", "Dense network with batch normalization and dropout"),
    ("transformer", "baselines:Transformer", "One Transformer encoder"),
    ("tabm", "tabm:TabM", "An ensemble of perceptrons that share their weights"),
    ("reconstruction", "reconstruction:Reconstruction", "Autoencoder reconstruction error"),
)


@hookimpl
def register_architectures() -> list[Component]:
    """Return the built-in architectures."""
    return [
        Component(name, f"{__name__}.{target}", summary) for name, target, summary in ARCHITECTURES
    ]


@hookimpl
def register_recipes() -> list[Path]:
    """Return the paths of the built-in recipes."""
    return sorted((Path(__file__).parent / "recipes").glob("*.toml"))

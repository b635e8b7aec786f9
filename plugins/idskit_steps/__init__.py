"""The built-in preprocessing steps."""

from idskit.sdk import Component, hookimpl

IDSKIT_API = 1

STEPS = (
    ("clean", "cleaning:Clean", "Fill NaN with 0, infinity with the maximum, null with the mean"),
    ("drop-missing", "cleaning:DropMissing", "Drop rows with a null, NaN or infinite number"),
    ("drop-duplicates", "cleaning:DropDuplicates", "Drop duplicate rows"),
    ("z-outliers", "outliers:ZOutliers", "Drop rows with a number far from its column's mean"),
    ("lof", "outliers:LocalOutliers", "Drop the rows with the highest local outlier factor"),
    ("correlation", "reduction:Correlation", "Drop irrelevant and redundant columns"),
    ("select-features", "selection:SelectFeatures", "Keep the most informative columns"),
    ("pca", "reduction:PrincipalComponents", "Project onto the principal components"),
    ("one-hot", "encoding:OneHot", "One-hot encode the categorical columns"),
    ("min-max", "scaling:MinMax", "Scale numbers to 0..1"),
    ("z-score", "scaling:ZScore", "Scale numbers to mean 0 and standard deviation 1"),
    ("signed-log", "scaling:SignedLog", "Compress numbers to sign(x) log(1 + |x|)"),
    ("under-sample", "balancing:UnderSample", "Randomly undersample the majority classes"),
    ("smote", "balancing:Smote", "Oversample minority classes by interpolating between neighbors"),
    ("adasyn", "balancing:Adasyn", "Oversample minority classes near the class boundaries"),
    ("enn", "balancing:EditedNeighbors", "Drop rows whose neighbors are of another class"),
    ("class-weights", "balancing:ClassWeights", "Give every class the same total weight"),
)


@hookimpl
def register_steps() -> list[Component]:
    """Return the built-in steps."""
    return [Component(name, f"{__name__}.{target}", summary) for name, target, summary in STEPS]

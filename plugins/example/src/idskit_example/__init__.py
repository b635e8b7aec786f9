"""An example plugin: a SiLK loader, a winsorizing step, logistic regression and an analyzer."""

from pathlib import Path

from idskit.sdk import Component, Sample, hookimpl

IDSKIT_API = 1

PACKAGE_DIRECTORY = Path(__file__).parent


@hookimpl
def register_loaders() -> list[Component]:
    sample = Sample(PACKAGE_DIRECTORY / "sample.txt", records=6, skipped=1)
    return [Component("silk", f"{__name__}.silk:SilkLoader", "SiLK rwcut output", sample)]


@hookimpl
def register_steps() -> list[Component]:
    summary = "Clip numeric features to two quantiles"
    return [Component("winsorise", f"{__name__}.winsorise:Winsorise", summary)]


@hookimpl
def register_architectures() -> list[Component]:
    return [Component("logistic", f"{__name__}.logistic:Logistic", "Logistic regression")]


@hookimpl
def register_analyzers() -> list[Component]:
    target = f"{__name__}.lateral_movement:LateralMovementAnalyzer"
    return [Component("lateral-movement", target, "Remote administration of many internal hosts")]


@hookimpl
def register_recipes() -> list[Path]:
    return [PACKAGE_DIRECTORY / "linear.toml"]

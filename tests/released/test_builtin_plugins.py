"""Released plugin names and settings, and the plugin strings that bundles store."""

import tomllib
from pkgutil import resolve_name

import idskit_loaders
import idskit_models
from idskit.flows.sources.file import open_source
from idskit.sdk.checks import made_up_rows
from idskit.sdk.loaders import MIXED, ReadOptions, common
from idskit.sdk.models import Job
from idskit.sdk.networks import Network
from tests.released.snapshot import assert_snapshot_subset

LOADERS = {component.name: component for component in idskit_loaders.register_loaders()}
RECIPES = {
    path.stem: tomllib.loads(path.read_text("utf-8")) for path in idskit_models.register_recipes()
}
# One record of each exporter version, as differences from a record whose every value is 1.
MICROSECONDS = {"Flow Duration": 1_000_000}
ONE_TCP_PACKET = {"protocol": 6}
EXPORTER_VERSIONS = {
    ("cicflowmeter", "java"): MICROSECONDS,
    ("cicflowmeter", "java-2018"): MICROSECONDS | {"ACK Flag Count": 0, "Max Packet Length": 0},
    ("cicflowmeter", "java-2019"): MICROSECONDS | {"ACK Flag Count": 5},
    ("cicflowmeter", "python"): MICROSECONDS
    | {
        "Protocol": 17,
        "Init_Win_bytes_forward": 0,
        "Fwd Header Length": 20,
        "Min Packet Length": 60,
    },
    ("cicflowmeter", "unknown-unit"): {"Flow Duration": 7},
    ("nfstream", "frame"): ONE_TCP_PACKET | {"src2dst_bytes": 60},
    ("nfstream", "ip"): ONE_TCP_PACKET | {"src2dst_bytes": 40},
    ("nfstream", "payload"): ONE_TCP_PACKET | {"src2dst_bytes": 10},
}


def create_loader(name):
    return resolve_name(LOADERS[name].target)()


def open_table(loader, path, label=None):
    with open_source(str(path)) as source:
        return loader.open(source, ReadOptions(label=label))


def get_stage_names(settings):
    targets = {
        component.name: component.target for component in idskit_models.register_architectures()
    }
    settings = {key: value for key, value in settings.items() if key not in ("enabled", "share")}
    architecture = resolve_name(targets[settings.pop("use")])(**settings)
    rows = made_up_rows((40, 20, 20))
    if isinstance(architecture, Network):
        stages = architecture.phases(len(rows.features), len(rows.classes))
    else:
        stages = architecture.fit(Job(rows, rows)).history
    return [stage.name for stage in stages]


def test_plugin_names_and_settings_are_unchanged(scenario):
    (listing,) = scenario.documents["plugins list"]
    assert listing["failures"] == []
    items = []
    for plugin in listing["plugins"]:
        items.append(name := f"{plugin['kind']} {plugin['name']}")
        for setting, schema in plugin["settings"].items():
            items.append(f"{name} setting {setting}")
            for variant in (schema, *schema.get("anyOf", ())):
                choices = variant.get("enum", [variant["const"]] if "const" in variant else [])
                items += [f"{name} setting {setting} choice={choice}" for choice in choices]
    for name, recipe in RECIPES.items():  # --set addresses a step by its id
        items += [
            f"recipe {name} step {step.get('id', step['use'])}" for step in recipe.get("steps", ())
        ]
    assert_snapshot_subset("plugins", items)


def test_stage_names_are_unchanged():
    items = [
        f"{name} {section} {index} {stage_name}"
        for name, recipe in RECIPES.items()
        for section in ("model", "novelty")
        if section in recipe
        for index, stage_name in enumerate(get_stage_names(recipe[section]))
    ]
    assert_snapshot_subset("stage_names", items)


def test_column_names_are_unchanged(scenario):
    columns = {"common": common.COLUMNS}
    for name, component in LOADERS.items():
        loader, sample = create_loader(name), component.sample
        sample_columns = open_table(loader, sample.path, sample.label).columns
        columns[name] = (*getattr(loader, "columns", ()), *sample_columns)
    items = [
        f"{name} {type(column).__name__} {column.name}"
        for name in columns
        for column in columns[name]
    ]
    items += [
        f"per-host {name}"
        for record in scenario.documents["train"]
        for name in record["columns"]
        if "_per_" in name
    ]
    assert_snapshot_subset("columns", items)


def test_meanings_are_unchanged(tmp_path):
    items = [f"MIXED: {MIXED}"]
    for (name, version), overrides in EXPORTER_VERSIONS.items():
        loader = create_loader(name)
        record = {column.name: "1" for column in loader.columns if column.is_feature}
        record |= {column: str(value) for column, value in overrides.items()}
        path = tmp_path / f"{name}-{version}.csv"
        path.write_text(f"{','.join(record)}\n{','.join(record.values())}\n")
        meanings = open_table(loader, path).meanings
        items += [f"{name} {version} {column}: {text}" for column, text in meanings.items()]
    assert_snapshot_subset("meanings", items)

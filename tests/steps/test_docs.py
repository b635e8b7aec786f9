import json
import re
from pathlib import Path

import pytest

from idskit.sdk.models import Job
from idskit.training.parity import load_verified_graph
from idskit_steps import register_steps

STEPS_PAGE = (Path(__file__).parents[2] / "docs" / "steps.md").read_text()


@pytest.mark.parametrize("name", [component.name for component in register_steps()])
def test_every_step_and_setting_is_documented(create_step, name):
    assert f"`{name}`" in STEPS_PAGE
    for setting, default in create_step(name):
        formatted_default = f"{default:g}" if isinstance(default, float) else json.dumps(default)
        assert (
            f"`{setting} = {formatted_default}`" in STEPS_PAGE
            or f"`{formatted_default}` (default)" in STEPS_PAGE
        )


def test_documented_example_runs(make_blobs, apply_transform):
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", STEPS_PAGE, re.DOTALL)[1], namespace)
    rows = make_blobs(200, 50, separation=1)
    resampled = namespace["Tomek"]().sample(rows, 0)
    assert len(resampled) < len(rows)
    rows = apply_transform(namespace["Robust"](), resampled)
    export = namespace["ExtraTrees"](trees=5).fit(Job(rows, rows)).export
    assert (
        load_verified_graph(export, rows.x, "the example")(rows.x).argmax(axis=1) == rows.y
    ).all()

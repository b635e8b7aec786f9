"""The `idskit models` commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from idskit.cli.options import JsonOption, RefArgument
from idskit.cli.output import print_result
from idskit.contracts.errors import SettingError

if TYPE_CHECKING:
    from idskit.workflows.models.repository import ModelRepository

app = typer.Typer(
    help="Manage registered models.\n\nExample: idskit models show office", no_args_is_help=True
)

RegisteredRefArgument = Annotated[
    str, typer.Argument(metavar="REF", help="NAME, NAME@3 or NAME@alias.")
]
BundlePathArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A bundle's path.")]
RemoveOption = Annotated[bool, typer.Option("--remove", help="Remove instead of adding.")]


def _open_repository() -> ModelRepository:
    from idskit.workflows.models.repository import ModelRepository

    return ModelRepository()


@app.command("list")
def list_models(
    name_pattern: Annotated[
        str, typer.Argument(metavar="NAME", help="A name, or a pattern such as 'office*'.")
    ] = "*",
    tags: Annotated[
        list[str] | None,
        typer.Option(
            "--tag",
            metavar="TAG",
            help="Only versions with this tag. If repeated, with all of them.",
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option("--recipe", metavar="NAME", help="Only versions trained with this recipe."),
    ] = None,
    task: Annotated[
        Literal["binary", "multiclass", "anomaly"] | None,
        typer.Option("--task", help="Only versions trained for this task."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option("--format", metavar="NAME", help="Only versions trained on this format."),
    ] = None,
    newest_only: Annotated[
        bool, typer.Option("--newest", help="Only the newest version of each model.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List versions, with their aliases and tags.

    Example: idskit models list office --tag reviewed
    """
    from idskit.report.models import render_model_list

    versions = _open_repository().list_versions(
        name_pattern,
        tags=tags or (),
        newest_only=newest_only,
        recipe=recipe,
        task=task,
        format=format,
    )
    is_filtered = any((name_pattern != "*", tags, recipe, task, format))
    print_result({"models": versions}, lambda: render_model_list(versions, is_filtered), as_json)


@app.command("show")
def show_model(ref: RefArgument, as_json: JsonOption = False) -> None:
    """Show a model card: a version's training data, settings and test metrics.

    Example: idskit models show office@3
    """
    from idskit.report.card import render_model_card
    from idskit.workflows.models.card import build_model_card

    card = build_model_card(ref, _open_repository())
    document = vars(card) | vars(card.record)
    del document["record"]
    print_result(document, lambda: render_model_card(card), as_json)


@app.command("alias")
def edit_alias(
    ref: RegisteredRefArgument,
    alias: Annotated[str, typer.Argument(metavar="ALIAS", help="The alias, such as production.")],
    remove: RemoveOption = False,
    as_json: JsonOption = False,
) -> None:
    """Point NAME@ALIAS at a version, creating or moving the alias.

    Example: idskit models alias office@3 production
    """
    from idskit.report.models import render_alias_result
    from idskit.workflows.models.metadata import remove_alias, set_alias

    result = (remove_alias if remove else set_alias)(ref, alias, _open_repository())
    print_result(result, lambda: render_alias_result(result), as_json)


@app.command("tag")
def edit_tags(
    ref: RegisteredRefArgument,
    tags: Annotated[
        list[str],
        typer.Argument(metavar="TAG", help="Tags, for filtering with idskit models list."),
    ],
    remove: RemoveOption = False,
    as_json: JsonOption = False,
) -> None:
    """Tag a version.

    Example: idskit models tag office@3 reviewed site=berlin
    """
    from idskit.report.models import render_tag_result
    from idskit.workflows.models.metadata import add_tags, remove_tags

    result = (remove_tags if remove else add_tags)(ref, tags, _open_repository())
    print_result(result, lambda: render_tag_result(result), as_json)


@app.command("note")
def edit_notes(
    ref: RegisteredRefArgument,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="The text of the note.")
    ] = None,
    note_number: Annotated[
        int | None,
        typer.Option("--remove", metavar="N", help="Remove the note with this number instead."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Add a dated note to a version's card.

    Example: idskit models note office@3 "Trained before the VPN moved"
    """
    from idskit.report.models import render_note_result
    from idskit.workflows.models.metadata import add_note, remove_note

    if text is not None and note_number is None:
        result = add_note(ref, text, _open_repository())
    elif text is None and note_number is not None:
        result = remove_note(ref, note_number, _open_repository())
    else:
        raise typer.BadParameter("pass either TEXT or --remove N.")
    print_result(result, lambda: render_note_result(result), as_json)


@app.command("export")
def export_model(
    ref: RefArgument,
    output_path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A bundle's path, or a .onnx file.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Write a version's bundle, to import or use as a REF on any machine.

    If FILE ends in .onnx, write one graph that ONNX Runtime runs without idskit.

    Example: idskit models export office@3 office.idskit
    """
    from idskit.report.models import render_export_result
    from idskit.workflows.models import import_export

    result = import_export.export_model(ref, output_path, _open_repository())
    print_result(result, lambda: render_export_result(result), as_json)


@app.command("import")
def import_model(
    bundle_path: BundlePathArgument,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Name to register under. Default: the bundle's name."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Register a bundle. Importing the same bundle again has no effect.

    Example: idskit models import office.idskit
    """
    from idskit.report.models import render_import_result
    from idskit.workflows.models.import_export import import_bundle

    result = import_bundle(bundle_path, _open_repository(), name)
    print_result(result, lambda: render_import_result(result), as_json)


@app.command("verify")
def verify_versions(
    refs: Annotated[
        list[str] | None,
        typer.Argument(metavar="REF", help="The models to verify. Default: the entire registry."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check that versions are intact and can score. Exits with 1 if any check fails.

    Example: idskit models verify
    """
    from idskit.report.models import render_verification_report
    from idskit.report.progress import show_progress_bar
    from idskit.workflows.models.verify import verify_models

    with show_progress_bar() as progress:
        result = verify_models(refs or (), _open_repository(), progress)
    print_result(result, lambda: render_verification_report(result), as_json)
    if not result.ok:
        raise typer.Exit(1)


@app.command("delete")
def delete_model(
    ref: RegisteredRefArgument,
    skip_confirmation: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not prompt for confirmation.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete one version permanently. Its number is never reused.

    Example: idskit models delete office@2
    """
    from idskit.report.models import render_delete_result
    from idskit.workflows.models import metadata

    repository = _open_repository()
    resolved_ref = metadata.resolve_deletable_ref(ref, repository)
    if not skip_confirmation:
        if not (sys.stdin and sys.stdin.isatty()):
            raise SettingError(
                f"There is no terminal for the confirmation prompt. "
                f"To delete {resolved_ref}, add --yes."
            )
        typer.confirm(f"Delete {resolved_ref} permanently?", abort=True, err=True)
    result = metadata.delete_version(resolved_ref, repository)
    print_result(result, lambda: render_delete_result(result), as_json)

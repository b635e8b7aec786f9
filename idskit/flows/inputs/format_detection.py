"""Format detection: selects the loader for an input, or explains why none matches."""

import re

from idskit.contracts.catalog import get_catalog
from idskit.contracts.errors import InputError, SettingError, UnknownFormatError
from idskit.contracts.loader import Loader, ReadOptions
from idskit.flows import limits
from idskit.flows.inputs.input_file import InputFile
from idskit.flows.readers.line_blocks import create_line_limit_error
from idskit.flows.sources.dataframe import DataFrameSource
from idskit.flows.sources.file import FileSource

# Common unsupported formats, by their magic bytes.
UNSUPPORTED_FORMAT_HINTS = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet. Extract it, or save it as CSV",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Extract it",
}
_ALIGNED_COLUMNS = rb"(?=[^,;\t|\n]{,300}\n)(.*?\S  +\S){2}"


class RecordFileError(UnknownFormatError):
    """A file holds only application records, and the caller reads only flows."""


def open_input_file(
    source: FileSource | DataFrameSource,
    options: ReadOptions,
    is_in_directory: bool = False,
    accept_record_files: bool = False,
) -> InputFile:
    """Return `source` opened with the loader that has the highest claim score.

    `options.format` forces a loader. If `is_in_directory`, that loader must also claim the file.
    A file that holds only application records needs `accept_record_files` or a record sink.
    """
    if len(source.head) < limits.HEAD_BYTES and re.fullmatch(rb"[\s\xef\xbb\xbf]*", source.head):
        raise UnknownFormatError(f"{source.name} is empty. Check the export that wrote it.")
    loaders = get_catalog().get_loaders()
    accept_record_files = accept_record_files or options.record_sink is not None
    if options.format:
        if options.format not in loaders:
            raise SettingError(
                f"The loader of format {options.format} failed to load.{_format_plugin_failures()}"
            )
        if loaders[options.format].record_tables and not accept_record_files:
            raise InputError(_describe_record_file(source, loaders[options.format]))
        if not is_in_directory:
            return InputFile(source, options.format, loaders[options.format], options)
        loaders = {options.format: loaders[options.format]}
    claim_scores = {
        name: get_catalog().claim_source(name, source, options)
        for name, loader in loaders.items()
        if accept_record_files or not loader.record_tables
    }
    max_score = max(claim_scores.values(), default=0)
    best_formats = [name for name, score in claim_scores.items() if score == max_score > 0]
    if len(best_formats) > 1:
        raise InputError(
            f"The format of {source.name} could be {' or '.join(best_formats)}. "
            "Select one with --format."
        )
    if not best_formats:
        for name in sorted(loaders.keys() - claim_scores.keys()):
            if get_catalog().claim_source(name, source, options):
                raise RecordFileError(_describe_record_file(source, loaders[name]))
        raise UnknownFormatError(
            _describe_unknown_format(source, options) + _format_plugin_failures()
        )
    return InputFile(source, best_formats[0], loaders[best_formats[0]], options)


def _describe_record_file(source: FileSource | DataFrameSource, loader: Loader) -> str:
    return (
        f"{source.name} is {loader.title}, which has no flows for a model. "
        "Pass a flow log, or run idskit score without --model to analyze this file."
    )


def _find_format_hint(head: bytes) -> str | None:
    """Return what an unclaimed file is and how to convert it, if `head` shows that."""
    for pattern, hint in UNSUPPORTED_FORMAT_HINTS.items():
        if re.match(pattern, head):
            return hint
    loaders = get_catalog().get_loaders().values()
    for loader in loaders:
        if description := loader.describe_unreadable_file(head):
            return description
    if not re.match(_ALIGNED_COLUMNS, head):
        return None
    commands = [f"`{loader.export_command}`" for loader in loaders if loader.export_command]
    return (
        "in columns aligned with spaces, where an empty field cannot be detected. "
        f"Export it with a separator{': ' if commands else ''}{' or '.join(commands)}"
    )


def _describe_unknown_format(source: FileSource | DataFrameSource, options: ReadOptions) -> str:
    if hint := _find_format_hint(source.head):
        return f"{source.name} is {hint}."
    if not re.search(rb"[\r\n]", source.read(limits.LINE_BYTES)) and source.read(1):
        return str(create_line_limit_error(source.name))
    if options.label:
        return (
            f"{source.name} has an unrecognized format, and no header with a column "
            f"named {options.label}. Check --label."
        )
    if isinstance(source, DataFrameSource):
        return (
            f"{source.name} has columns that match no supported format. If its file has no "
            "header, read it with header=None. For any other table, pass label and benign."
        )
    return (
        f"{source.name} has an unrecognized format; idskit plugins list shows the formats. "
        "For any other table with a header, pass --label COLUMN and --benign VALUE, "
        "or --format table if it has no labels."
    )


def _format_plugin_failures() -> str:
    """Return the plugin failures as a suffix for an error message that they may explain."""
    return (
        "".join(f"\n{failure}" for failure in get_catalog().failures)
        or get_catalog().get_failure_hint()
    )

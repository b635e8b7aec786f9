"""Handling of an unterminated last line, which an editor or a truncated copy can leave."""

from idskit.contracts.columns import Column
from idskit.flows.parsing.converter import CellConverter
from idskit.flows.readers.delimited.dialect import Dialect


def terminate_last_line(
    text: bytes, head: bytes, dialect: Dialect, last_column: Column | None, converter: CellConverter
) -> bytes:
    """Return `text` with a final line feed.

    If the value of `last_column` is evidently truncated, its field is removed, so that the record
    is skipped. If it may be truncated, a note is added.
    """
    if text.endswith(b"\n"):
        return text
    separator = dialect.separator.encode()
    leading_text, _, value = text.rpartition(separator)
    is_required = last_column is not None and (
        last_column.role == "label" or converter.is_required(last_column)
    )
    has_all_fields = text.count(separator) + 1 >= len(dialect.column_names)
    if (
        last_column is None
        or not is_required
        or not has_all_fields
        or value.endswith((b"\r", b'"'))
    ):
        return text + b"\n"

    other_lines = (
        line for line in head.splitlines()[dialect.first_record_line - 1 :] if line != text
    )
    known_values = {
        line.rpartition(separator)[2].strip().lower() for line in other_lines if separator in line
    }
    value = value.strip().lower()
    if last_column.value_type == "text" or not value:
        if value in known_values:
            return text + b"\n"
        if any(other.startswith(value) for other in known_values):
            return leading_text + b"\n"
    converter.timestamp_parser.add_note(
        "The last line has no line terminator: if the file was truncated, "
        f"its {last_column.name} may be incomplete."
    )
    return text + b"\n"

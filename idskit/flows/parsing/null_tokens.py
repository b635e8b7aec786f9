"""The tokens that mean null. They differ by column type, and must stay different.

"?" and "none" are null in a numeric column, but they are values in the category vocabularies of
stored models.
"""

DASH = "-"  # the only token that exporters write often enough to have fast paths
EMPTY_FIELDS = ("", DASH)
_EMPTY_VALUES = (*EMPTY_FIELDS, "(empty)")

# Text, category and time columns. Case-sensitive.
TEXT_NULL_TOKENS = [*_EMPTY_VALUES, "NA", "N/A", "NaN", "nan", "null", "NULL"]

# Numeric columns, after conversion to lowercase. "nan" is absent because it parses as a float.
NUMERIC_NULL_WORDS = ("?", "n/a", "na", "null", "none")
NUMBER_NULL_TOKENS = [*_EMPTY_VALUES, *NUMERIC_NULL_WORDS]

# Labels, after normalization by `get_label_key`. A row with one of these is unlabeled.
LABEL_NULL_TOKENS = {
    *("", "na", "nan", "null"),
    *("background", "unknown", "unlabeled", "unlabelled", "nolabel", "needmanuallabel"),
}

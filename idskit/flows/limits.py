"""Input limits, each set well above real use. `docs/limits.md` documents them."""

HEAD_BYTES = 1 << 18  # the prefix of a file that format detection reads
LOOKAHEAD_BYTES = 64 << 20  # that a loader may buffer where the head is inconclusive
LINE_BYTES = 1 << 20
COLUMNS = 4096
PACKET_BYTES = 1 << 20
TITLE_LINES = 50  # non-blank lines before a header
RECORD_LINES = 50  # lines that one delimited record with quoted line breaks may span
JSON_DEPTH = 1000  # nesting levels of a JSON record
JSON_KEY_DEPTH = 8  # nesting levels at which a JSON key or a Parquet field can be a column
LABELS = 1000  # distinct classes in a file
ARCHIVE_DEPTH = 4  # archives inside each other, including the outermost
ARCHIVE_MEMBERS = 200_000  # in one archive and those inside it
ARCHIVE_RATIO = 1000  # extracted bytes for each byte of the outermost archive
ARCHIVE_FREE_BYTES = 32 << 20  # extracted bytes to which the ratio does not apply

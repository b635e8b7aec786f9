"""AM and PM markers in the Windows code pages, which Java used for files before version 18."""

import re

_MARKERS_BY_ENCODING = {
    "gbk": ("上午", "下午"),
    "big5": ("上午", "下午"),
    "shift_jis": ("午前", "午後"),
    "euc_kr": ("오전", "오후"),
    "cp874": ("ก่อนเที่ยง", "หลังเที่ยง"),
    "cp1251": ("дп", "пп", "пр.об.", "сл.об."),  # noqa: RUF001
    "cp1252": ("a.\xa0m.", "p.\xa0m.", "da manhã", "de la mañana"),
    "cp1253": ("π.μ.", "μ.μ.", "πμ", "μμ"),
    "cp1254": ("ÖÖ", "ÖS"),
    "cp1256": ("ص", "م"),
}
_UTF8_BY_ENCODED_MARKER = {
    marker.encode(encoding): marker.encode()
    for encoding, markers in _MARKERS_BY_ENCODING.items()
    for marker in markers
}
_MARKER_PATTERN = re.compile(
    rb'(:\d\d )(%b)(?=[,;\t"])' % b"|".join(map(re.escape, _UTF8_BY_ENCODED_MARKER))
)


def transcode_markers(text: bytes) -> bytes:
    """Return `text` with each such marker that ends a timestamp encoded as UTF-8."""
    return _MARKER_PATTERN.sub(lambda match: match[1] + _UTF8_BY_ENCODED_MARKER[match[2]], text)

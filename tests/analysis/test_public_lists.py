from importlib.resources import files

import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from publicsuffixlist import PublicSuffixList

from idskit.analysis.public_lists import compute_registrable_domains

REFERENCE = PublicSuffixList(accept_unknown=False)
RULE_TEXT = (files("publicsuffixlist") / "public_suffix_list.dat").read_text("utf-8")
SUFFIXES = [
    line.lstrip("!*.").encode("idna").decode()
    for line in RULE_TEXT.splitlines()
    if line and not line.startswith("//")
]
LABELS = st.sampled_from(["a", "www", "com", "co", "uk", "ck", "jp", "kobe", "city", "local", "1"])


def assert_matches_reference(names):
    domains = compute_registrable_domains(pl.Series(names, dtype=pl.String))
    differences = [
        (name, domain, expected)
        for name, domain in zip(names, domains, strict=True)
        if domain != (expected := REFERENCE.privatesuffix(name))
    ]
    assert differences == []


def test_names_under_every_rule_agree_with_publicsuffixlist():
    assert_matches_reference([prefix + name for name in SUFFIXES for prefix in ("a.", "c.b.a.")])


@given(st.lists(st.lists(LABELS, min_size=1, max_size=9).map(".".join), max_size=20))
def test_random_names_agree_with_publicsuffixlist(names):
    assert_matches_reference(names)

import pytest

from tests.support import read_flows, write_input_file


@pytest.mark.parametrize(
    ("token", "expected_category"),
    [("-", None), ("(empty)", None), ("N/A", None), ("null", None), ("?", "?"), ("none", "none")],
)
def test_null_tokens_differ_by_column_type(tmp_path, token, expected_category):
    text = f"conn_state,orig_pkts,resp_pkts\nSF,1,2\n{token},{token},3\n"
    frame, stats = read_flows(write_input_file(tmp_path, text))
    assert frame["orig_pkts"].to_list() == [1, None]
    assert frame["conn_state"].to_list() == ["SF", expected_category]
    assert stats.skipped == 0

import pytest

from tests.profiles.support import LABEL_RULES, build_office_capture
from tests.support import write_input_file


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    """The path of the generated capture."""
    return write_input_file(tmp_path_factory.mktemp("capture"), build_office_capture(), "a.pcap")


@pytest.fixture(scope="session")
def label_rules(tmp_path_factory):
    """The path of the rules that label the generated capture."""
    return write_input_file(tmp_path_factory.mktemp("rules"), LABEL_RULES, "a.rules")


@pytest.fixture
def train_on_capture(train_cached_bundle, capture, label_rules):
    """A function that returns the bundle of a model of the capture, given further options."""
    return lambda *options: train_cached_bundle(capture, "--label-rules", label_rules, *options)

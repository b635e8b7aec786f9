"""tshark as an oracle for display filters."""

import subprocess

from tests.support import require_program


def list_tshark_fields(path, display_filter, *fields, options=()):
    """Return the `fields` of each frame that `display_filter` selects, as tuples of strings."""
    command = [require_program("tshark"), "-n", "-r", path, "-Y", display_filter, "-Tfields"]
    command += [*options, *(f"-e{field}" for field in fields)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [tuple(line.split("\t")) for line in lines]


def list_frame_numbers(path, display_filter):
    """Return the numbers of the frames that `display_filter` selects."""
    return [int(number) for (number,) in list_tshark_fields(path, display_filter, "frame.number")]

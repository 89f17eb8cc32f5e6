"""A file that cannot be reached does not pass for one that is absent."""

import os
import subprocess
import sys

import pytest

from boldcast.store.fresh import surely_exists

IMPORTS = """
from pathlib import Path
from boldcast.registry.address import Address
from boldcast.store.files import require_file
from boldcast.store.fresh import is_there
from boldcast.store.home import Store
"""
OVERRIDES = "-dac_override,-dac_read_search"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("require_file(Path('closed/file'))", "is in a folder that cannot be opened"),
        ("is_there(Path('closed/file'))", "PermissionError"),
        ("Address.configured(Store.at(Path('closed').absolute())).is_new", "PermissionError"),
    ],
)
def test_a_closed_folder_is_reported(tmp_path, call, message):
    (closed := tmp_path / "closed").mkdir(0o000)
    as_any_user = ["setpriv", f"--bounding-set={OVERRIDES}", f"--inh-caps={OVERRIDES}"] if os.geteuid() == 0 else []
    done = subprocess.run([*as_any_user, sys.executable, "-c", IMPORTS + call], text=True, capture_output=True)
    closed.chmod(0o700)
    assert message in done.stderr


def test_paths_that_lead_nowhere_are_absent(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    assert surely_exists(tmp_path / "file")
    assert not any(surely_exists(tmp_path / name) for name in ("other", "file/inside", "loop"))

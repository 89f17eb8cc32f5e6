import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from boldcast.job.document import presets


@pytest.mark.slow
def test_the_wheel_has_every_preset_and_page(tmp_path, repository):
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", tmp_path, repository], check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    source = repository / "platform"
    files = [path for path in source.rglob("*.*") if "__pycache__" not in path.parts]
    assert names >= {path.relative_to(source).as_posix() for path in files}
    assert names >= {f"boldcast/jobs/{name}.yaml" for name in presets()}

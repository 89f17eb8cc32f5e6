"""Where each subject's targets lie, saved with the results so that maps can be drawn from them alone."""

from pathlib import Path

from boldcast.job.inputs import Inputs
from boldcast.store.files import write_json
from boldcast.store.keys import file_name


def write_geometries(inputs: Inputs, out: Path) -> None:
    """Save each subject's geometry in `out`, with geometry.json as their index."""
    index, recipe = {}, inputs.job.bold
    for name, subject in inputs.subjects.items():
        if geometry := inputs.geometry(name):
            files = geometry.save(out / "geometry" / file_name(name))
            atlas = next(iter(recipe.atlas), None) or next(run.bold.atlas for run in subject.bold if run.bold)
            index[name] = {"files": [path.relative_to(out).as_posix() for path in files], "atlas": atlas and atlas.name}
    if index:
        write_json(out / "geometry.json", index)
    else:
        (out / "geometry.json").unlink(missing_ok=True)  # an earlier job's

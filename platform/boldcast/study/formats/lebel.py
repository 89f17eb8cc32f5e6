"""The preprocessed stories of LeBel et al. (OpenNeuro ds003020)."""

import re
from pathlib import Path

from boldcast.errors import InputError, Problems
from boldcast.store.home import Store
from boldcast.study.arrays import outline_of
from boldcast.study.clock import BoldSource, Placement, Run, Stimulus, Study
from boldcast.study.formats.bids_files import read_sidecar
from boldcast.study.formats.format import Format, Wanted, listing

TR = 2.0  # not the 2.0045 of the lab's class defaults
TRIMMED_VOLUMES = 20
UNRECORDED = 10.0  # seconds of a story, at each end, that have no row
TEST_STORY = "wheretheressmoke"


class LebelFormat(Format):
    """Reads ds003020's released `.hf5` voxels, with one run for each subject and story."""

    def find(self, problems: Problems, wanted: Wanted, store: Store) -> Study:
        folders = [self.root / name for name in ("derivative", "derivatives")]
        if not (derived := next((folder for folder in folders if (folder / "TextGrids").is_dir()), None)):
            raise InputError(f"study.root: {self.root} has no derivative/TextGrids; point it at the ds003020 folder")
        volumes = read_sidecar(derived / "respdict.json") if (derived / "respdict.json").exists() else {}
        runs = []
        for folder in listing(derived / "preprocessed_data", "UTS*"):
            if self.has_subject(folder.name):
                runs += self._runs(folder, derived)
        for run in runs if wanted.bold else ():
            if run.name in volumes and self.has_stimulus(run.name) and run.bold and run.bold.paths[0].exists():
                with problems.collect():
                    _check_trimmed(run.bold, volumes[run.name])
        sounds, grids, stimuli = self.root / "stimuli", derived / "TextGrids", {}
        stories = {run.name for run in runs} if wanted.bold else {path.stem for path in listing(grids, "*.TextGrid")}
        for story in sorted(stories):
            tracks = {"audio": sounds / f"{story}.wav", "words": grids / f"{story}.TextGrid"}
            stimuli[story] = Stimulus(story, story, wanted.needed_or_listed(tracks))
        return Study(self.root, stimuli, tuple(runs), spacing=TR)

    def _runs(self, folder: Path, derived: Path) -> list[Run]:
        subject, sessions = folder.name, dict[str, int]()
        for path in listing(self.root / f"sub-{subject}", "ses-*/func/*_bold.nii*"):
            if match := re.search(r"_ses-(\d+)_task-([^_]+)", path.name):  # a repeated story takes its first session
                sessions[match[2]] = min(int(match[1]), sessions.get(match[2], int(match[1])))
        mask = next(iter(listing(derived / "pycortex-db" / subject / "transforms", "*/mask_thick.*")), None)
        runs = []
        for path in listing(folder, "*.hf5"):
            story, repeats = path.stem, "individual_repeats" if path.stem == TEST_STORY else None
            bold = BoldSource((path,), "data", mask=mask, repeats=repeats, is_native=True)
            session, placed = str(sessions[story]) if story in sessions else None, (Placement(story),)
            runs.append(Run(subject, story, TR, placed, UNRECORDED, bold, session=session, overhang=UNRECORDED))
        return runs


def _check_trimmed(bold: BoldSource, volumes: int) -> None:
    if (rows := outline_of(bold.paths[0], bold.key).rows) != volumes - TRIMMED_VOLUMES:
        raise InputError(
            f"{bold} has {rows} rows, but the released file has {volumes - TRIMMED_VOLUMES} by "
            "respdict.json; download it again, or describe your own files in the table format"
        )

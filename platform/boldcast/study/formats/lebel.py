"""The preprocessed stories of LeBel et al. (OpenNeuro ds003020)."""

import re
from pathlib import Path

from boldcast.errors import InputError, Problems
from boldcast.store.home import Store
from boldcast.study.arrays import outline_of
from boldcast.study.clock import BoldSource, Placement, Run, Stimulus, Study
from boldcast.study.formats.bids_files import read_sidecar
from boldcast.study.formats.format import Format, Wanted, is_listed, listing

TR = 2.0  # not the 2.0045 of the lab's class defaults
TRIMMED_VOLUMES = 20
UNRECORDED = 10.0  # seconds of a story, at each end, that have no row
TEST_STORY = "wheretheressmoke"


class LebelFormat(Format):
    def find(self, problems: Problems, wanted: Wanted, store: Store) -> Study:
        folders = [self.root / name for name in ("derivative", "derivatives")]
        if not (derived := next((folder for folder in folders if (folder / "TextGrids").is_dir()), None)):
            raise InputError(f"study.root: {self.root} has no derivative/TextGrids; point it at the ds003020 folder")
        volumes = read_sidecar(derived / "respdict.json") if (derived / "respdict.json").exists() else {}
        runs = []
        for folder in listing(derived / "preprocessed_data", "UTS*"):
            if self.has_subject(folder.name):
                runs += self._runs(folder, derived)
        for run in runs:
            if (
                wanted.bold
                and run.name in volumes
                and self.has_stimulus(run.name)
                and run.bold
                and run.bold.paths[0].exists()
            ):
                with problems.collect():
                    _check_trimmed(run.bold, volumes[run.name])
        stories = (
            {run.name for run in runs}
            if wanted.bold
            else {path.stem for path in listing(derived / "TextGrids", "*.TextGrid")}
        )
        stimuli = {}
        for story in sorted(stories):
            tracks = {
                "audio": self.root / "stimuli" / f"{story}.wav",
                "words": derived / "TextGrids" / f"{story}.TextGrid",
            }
            stimuli[story] = Stimulus(
                story,
                story,
                {track: path for track, path in tracks.items() if track in wanted.tracks or is_listed(path)},
            )
        return Study(self.root, stimuli, tuple(runs), spacing=TR)

    def _runs(self, folder: Path, derived: Path) -> list[Run]:
        subject, sessions = folder.name, dict[str, int]()
        for path in listing(self.root / f"sub-{subject}", "ses-*/func/*_bold.nii*"):
            if match := re.search(r"_ses-(\d+)_task-([^_]+)", path.name):  # the test story's is the first of many
                sessions[match[2]] = min(int(match[1]), sessions.get(match[2], int(match[1])))
        mask = next(iter(listing(derived / "pycortex-db" / subject / "transforms", "*/mask_thick.*")), None)
        return [
            Run(
                subject,
                path.stem,
                TR,
                (Placement(path.stem),),
                UNRECORDED,
                BoldSource(
                    (path,),
                    "data",
                    mask=mask,
                    repeats="individual_repeats" if path.stem == TEST_STORY else None,
                    is_native=True,
                ),
                session=str(sessions[path.stem]) if path.stem in sessions else None,
                overhang=UNRECORDED,
            )
            for path in listing(folder, "*.hf5")
        ]


def _check_trimmed(bold: BoldSource, volumes: int) -> None:
    if (rows := outline_of(bold.paths[0], bold.key).rows) != volumes - TRIMMED_VOLUMES:
        raise InputError(
            f"{bold} has {rows} rows, but the released file has {volumes - TRIMMED_VOLUMES} by "
            "respdict.json; download it again, or describe your own files in the table format"
        )

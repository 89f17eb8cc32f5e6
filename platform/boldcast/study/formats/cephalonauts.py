"""Cephalonauts One, through the table of runs in its Hugging Face download."""

from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import Field

from boldcast.errors import InputError, Problems, some
from boldcast.store.files import require_file
from boldcast.store.home import Store
from boldcast.study.clock import BoldSource, Placement, Run, Stimulus, Study, tr_mistake
from boldcast.study.formats.format import Format, Wanted, listing
from boldcast.study.transcripts.transcript import as_table

COLUMNS = ("sub", "ses", "run", "tr", "fmri_offset", "audio", "audio_offset", "audio_duration", "transcript")


class CephalonautsFormat(Format):
    """Reads the Hugging Face download of Cephalonauts One, whose Parquet table gives every run's files and timing."""

    space: Literal["fsaverage5", "T1w", "MNI"] = Field("fsaverage5", description="The BOLD is read in this space.")

    def find(self, problems: Problems, wanted: Wanted, store: Store) -> Study:
        rows = self._metadata(bold := f"{self.space.lower()}_npy")
        names = _distinct_names({row["audio"] for row in rows})
        stimuli: dict[str, Stimulus] = {}
        runs = []
        for row in sorted(rows, key=lambda row: (row["sub"], row["ses"], row["run"])):
            name, audio = names[row["audio"]], self.root / row["audio"]
            if name not in stimuli:
                stimuli[name] = Stimulus(name, name, wanted.needed_or_listed({"audio": audio}) | _words(row, store))
            run = Run(
                str(row["sub"]),
                f"ses-{row['ses']}_run-{row['run']}",
                round(row["tr"], 6),
                (Placement(name, row["audio_offset"], duration=row["audio_duration"]),),
                row["fmri_offset"],
                BoldSource((self.root / row[bold],), is_native=self.space == "T1w"),
                session=str(row["ses"]),
            )
            if mistake := tr_mistake(run.tr):
                problems.append(f"{run}, tr: {mistake}")
            runs.append(run)
        return Study(self.root, stimuli, tuple(runs))

    def _metadata(self, bold: str) -> list[dict[str, Any]]:
        """Read the table of runs. It is found by its columns, since the dataset's card that names it is gated."""
        import pyarrow.parquet as pq

        rows = []
        for path in listing(self.root, "**/*.parquet"):
            require_file(path)
            try:
                if {*COLUMNS, bold} <= set(pq.read_schema(path).names):
                    rows += pq.read_table(path, columns=[*COLUMNS, bold]).to_pylist()
            except (OSError, ValueError) as error:
                raise InputError(f"{path} cannot be read ({error}); download it again") from None
        if not rows:
            raise InputError(
                f"study.root: {self.root} has no Parquet table with the columns {some([*COLUMNS, bold], 10)}; download "
                "the dataset's `timeseries` metadata into it"
            )
        if blank := {name for row in rows for name, value in row.items() if value is None and name != "transcript"}:
            raise InputError(f"study.root: the table of runs has blanks in {some(sorted(blank))}; download it again")
        return list({(row["sub"], row["ses"], row["run"]): row for row in rows}.values())


def _distinct_names(paths: set[str]) -> dict[str, str]:
    stems = {path: PurePosixPath(path).stem for path in paths}
    are_distinct = len(set(stems.values())) == len(paths)
    return stems if are_distinct else {path: str(PurePosixPath(path).with_suffix("")) for path in paths}


def _words(row: dict[str, Any], store: Store) -> dict[str, Path]:
    """Return a run's words as a track, with their times moved from the run's clock to the sound's."""
    onsets = [(word["onset"] - row["audio_offset"], word) for word in row["transcript"] or ()]
    intervals = [(onset, onset + word["duration"], word["word"] or "") for onset, word in onsets]
    return {"words": store.derived(as_table(intervals), ".tsv")} if intervals else {}

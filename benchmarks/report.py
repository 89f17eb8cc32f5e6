"""Drawing the report of 4 subjects, 3 models and 1,000 parcels on a 2 mm grid, against a target of 20 s."""

import subprocess
import sys
from pathlib import Path

from harness import print_header, print_row, scratch_folder, timed
from planted_results import add_geometry, parcellation, planted_results

TARGET_SECONDS = 20
SUBJECTS = ("01", "02", "03", "05")
STUDY = {
    "encoders": [("attention", "base", 0.22), ("linear", "base", 0.21), ("baseline", "base", 0.2)],
    "subjects": SUBJECTS,
    "targets": [str(label) for label in range(1, 1001)],
    "films": [f"film{number}" for number in range(6)],
    "everything": True,
}


def seconds_to_draw(*folders: Path) -> float:
    """The whole command, with Python's start and every import."""
    command = [Path(sys.executable).with_name("boldcast"), "report", *folders]
    command += ["--out", folders[0].with_name("comparison")] if len(folders) > 1 else []
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0]


def main() -> None:
    print_header("Report", "Seconds", f"Under {TARGET_SECONDS} s")
    with scratch_folder() as folder:
        mapped, plain = (planted_results(folder / name, name=name, **STUDY) for name in ("mapped", "plain"))
        add_geometry(mapped, dict.fromkeys(SUBJECTS, parcellation(1000, 2)), "Schaefer2018_1000Parcels_7Networks.nii")
        for name, folders in {
            "every analysis, with brains and saved maps": [mapped],
            "the same again, unchanged": [mapped],
            "without geometry": [plain],
            "the two compared": [mapped, plain],
        }.items():
            seconds = seconds_to_draw(*folders)
            print_row([name, f"{seconds:.1f}", "yes" if seconds < TARGET_SECONDS else "not met"])


if __name__ == "__main__":
    main()

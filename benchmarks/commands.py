"""The demo and the Alice study as whole commands from empty caches, and what Alice scores under other settings."""

from pathlib import Path

from boldcast.study.words import read_words
from harness import best_of, print_header, print_row, run_cases, timed_command
from studies import overall, read_metrics, write_table, write_words

REPOSITORY = Path(__file__).parents[1]
ALICE, ALICE_JOB = REPOSITORY.parent / "shared/data/alice", REPOSITORY / "jobs/alice.yaml"
SHIFT = 240  # seconds


def demo(folder: Path) -> None:
    timed_command("fetch", REPOSITORY / "jobs/demo.yaml")
    seconds, metrics = timed_command("demo", "--out", folder / "out"), read_metrics(folder / "out")
    scores = [f"{model} r {overall(metrics, 'r', model=model):.2f}" for model in ("ridge", "attention")]
    scores += [f"{metric} {overall(metrics, metric):.0%}" for metric in ("top10", "top10_chance")]
    print_row(["demo", f"{seconds:.0f} s", ", ".join(scores)])
    print_row(["--help", f"{best_of(3, lambda: timed_command('--help'))[0]:.2f} s", ""])


def run_alice(label: str, folder: Path, *overrides: str) -> None:
    seconds = timed_command("run", ALICE_JOB, "--out", folder / "out", *(f"--set={each}" for each in overrides))
    print_row([label, f"{seconds:.0f} s", f"r {overall(read_metrics(folder / 'out'), 'r'):.3f}"])


def alice(folder: Path) -> None:
    run_alice("Alice", folder)
    words = read_words(ALICE / "alice.TextGrid")
    onsets = (words.onsets + SHIFT) % words.offsets.max()
    write_words(folder / "words.tsv", zip(words.text, onsets, onsets + words.offsets - words.onsets, strict=True))
    write_table(folder / "stimuli.tsv", [{"stimulus": "alice", "words": "words.tsv"}])
    for name in ("runs.tsv", "bold"):
        (folder / name).symlink_to(ALICE / name)
    run_alice("Alice, with its words shifted", folder, f"study.root={folder}")


def strides(folder: Path) -> None:
    """A stride of 1 gives each word a pass of its own with the full context, as neuralset does."""
    for stride in (256, 1):
        run_alice(f"Alice, at a stride of {stride}", folder, f"features.text.stride={stride}")


if __name__ == "__main__":
    print_header("Command", "Time", "Result")
    run_cases(__doc__, demo, alice, strides)

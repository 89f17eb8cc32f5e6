"""Each pretrained model against neuralset 0.4, which is installed in an environment of its own.

"Work" runs from loading the model to the last row, in one process. "Command" is the whole program on each side.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import transformers

from boldcast.devices import best_device
from boldcast.study.words import read_words
from films import TR, job_for, write_film, write_sound
from harness import command, print_header, print_row, scratch_folder, timed, verdict
from studies import gather_inputs, store_features

REPOSITORY = Path(__file__).parents[1]
ALICE = REPOSITORY.parent / "shared/data/alice/alice.TextGrid"
PEER_PACKAGES = ("neuralset==0.4.*", "transformers", "torchvision", "moviepy", "julius", "soundfile")
WORD_SAMPLING = 24  # neuralset runs a pass for each word, so it is timed on a share of them and scaled up
# Options, seconds of stimulus, target. Both sides give the last layer, except for GPT-2.
CASES = {
    "dinov2": ({"kind": "image", "model": "facebook/dinov2-small", "frames": 3}, 600, 2.5),
    "vjepa2": (
        {"kind": "video", "model": "facebook/vjepa2-vitl-fpc64-256", "frames": 16, "window": 4, "step": 2.5},
        20,
        2,
    ),
    "whisper": ({"kind": "whisper", "model": "openai/whisper-base"}, 1200, 2),
    "wav2vec2": ({"kind": "audio", "model": "facebook/wav2vec2-base-960h", "layer": 12}, 480, 2),
    "gpt2": ({"kind": "causal_lm", "model": "openai-community/gpt2", "layer": 8, "context": 512, "step": 2}, 744, 30),
}


def peer_environment() -> str:
    """Kept beside the checkout's own, for the next run."""
    uv, folder = Path(sys.executable).with_name("uv"), REPOSITORY / ".venv/neuralset"
    if not (folder / "installed").exists():
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run(
            [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *PEER_PACKAGES], check=True
        )
        (folder / "installed").touch()
    return str(folder / "bin/python")


def race(name: str, peer_python: str, folder: Path) -> None:
    options, seconds, target = CASES[name]
    if name == "gpt2":
        peer_input = write_contexts(folder / "words.json")
        tracks = {"words": ALICE}
    elif options["kind"] in ("image", "video"):
        tracks = {"video": (peer_input := write_film(folder / "film.mkv", seconds))}
    else:
        tracks = {"audio": write_sound(folder / "sound.wav", seconds)}
        (peer_input := folder / "chunks").mkdir()
        for number in range(seconds // 30):
            write_sound(peer_input / f"{number:03}.wav", 30)
    job = job_for(folder, {name: options}, **tracks)
    inputs = gather_inputs(job, needs_bold=False)
    inputs.job.features[name].fetch()
    work, failures = timed(lambda: store_features(inputs.catalogue.entries(), best_device()))
    assert not failures, failures
    whole, _ = command("extract", job, folder)
    case = {"step": TR} | options | {"path": str(peer_input), "seconds": seconds}
    case["depth"] = 8 / 12 if name == "gpt2" else 1.0
    peer = [peer_python, Path(__file__).with_name("neuralset_peer.py"), json.dumps(case)]
    peer_whole, done = timed(lambda: subprocess.run(peer, capture_output=True, text=True))
    assert not done.returncode, done.stderr
    peer_work = float(done.stdout.split()[-1])
    if name == "gpt2":
        peer_whole, peer_work = peer_whole + (WORD_SAMPLING - 1) * peer_work, WORD_SAMPLING * peer_work
    times = [
        f"{peer_work:.1f} s",
        f"{work:.1f} s",
        verdict(peer_work / work, target),
        f"{peer_whole:.0f} s",
        f"{whole:.0f} s",
    ]
    print_row([name, f"{seconds} s", *times, f"{peer_whole / whole:.1f}×"])


def write_contexts(path: Path) -> Path:
    """A sample of the words, each with the 512 tokens that end with it. The longest come last, as in the story."""
    tokenizer, pieces = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2"), read_words(ALICE).pieces()
    sample = range(WORD_SAMPLING // 2, len(pieces), WORD_SAMPLING)
    contexts = [tokenizer.decode(tokenizer("".join(pieces[: at + 1]))["input_ids"][-512:]) for at in sample]
    path.write_text(json.dumps([(pieces[at].strip(), context) for at, context in zip(sample, contexts, strict=True)]))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help=f"a Python that has {' '.join(PEER_PACKAGES)}; by default one is made")
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    options = parser.parse_args()
    _ = transformers.GPT2Model  # so that importing is not timed
    print_header(
        "Model", "Stimulus", "neuralset's work", "Our work", "Speed-up", "Its command", "Our command", "Speed-up"
    )
    for name in options.only:
        with scratch_folder() as folder:
            race(name, options.peer or peer_environment(), folder)


if __name__ == "__main__":
    main()

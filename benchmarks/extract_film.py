"""The whole `extract` command on a film, against the movie paper's step-by-step float32 loop."""

import argparse
from pathlib import Path

import av
import numpy as np
import polars as pl
import torch
import transformers

from boldcast.devices import best_device
from films import TR, job_for, write_film
from harness import command, print_header, print_row, scratch_folder, timed, verdict

XCLIP, WHISPER = "microsoft/xclip-base-patch32", "openai/whisper-base"
FEATURES = {"video": {"kind": "xclip", "model": XCLIP}, "audio": {"kind": "whisper", "model": WHISPER}}


@torch.inference_mode()
def papers_loop(film: Path) -> torch.Tensor:
    """Each step alone through each model's processor and full float32 pass. Returns the video features."""
    device = best_device()
    xclip = transformers.XCLIPModel.from_pretrained(XCLIP).vision_model.to(device)
    whisper = transformers.WhisperModel.from_pretrained(WHISPER).encoder.to(device)
    pictures, sounds = (
        transformers.AutoImageProcessor.from_pretrained(XCLIP),
        transformers.AutoFeatureExtractor.from_pretrained(WHISPER),
    )
    with av.open(film) as media:
        resampler = av.AudioResampler("flt", "mono", 16000)
        wave = np.concatenate(
            [part.to_ndarray()[0] for frame in media.decode(audio=0) for part in resampler.resample(frame)]
        )
    video = []
    with av.open(film) as media:
        frames = media.decode(video=0)
        showing, following = next(frames), next(frames)
        for step in range(int(len(wave) / 16000 / TR)):
            clip = []
            for time in (step + (np.arange(8) + 0.5) / 8) * TR:
                while following and following.time <= time + 0.0005:
                    showing, following = following, next(frames, None)
                clip.append(showing.to_ndarray(format="rgb24"))
            pixels = pictures(clip, return_tensors="pt")["pixel_values"][0].to(device)
            video.append(xclip(pixels, output_hidden_states=True).hidden_states[11].mean(1).amax(0).cpu())
            mel = sounds(
                wave[round(step * TR * 16000) :][: round(TR * 16000)], sampling_rate=16000, return_tensors="pt"
            )
            whisper(mel["input_features"].to(device)).last_hidden_state[0, :75].mean(0).cpu()
    return torch.stack(video)


def race(folder: Path, minutes: float) -> None:
    film = write_film(folder / "film.mkv", 60 * minutes)
    ours, _ = command("extract", job_for(folder, FEATURES, video=film), folder)
    peer, reference = timed(lambda: papers_loop(film))
    vectors = pl.read_parquet(folder / "out/features/video")["vector"].to_torch()[: len(reference)]
    cosine = torch.cosine_similarity(vectors, reference).min()
    print_header("Work", "The paper's loop", "boldcast", "Speed-up", "Lowest X-CLIP cosine")
    print_row([f"{minutes:g} min film", f"{peer:.0f} s", f"{ours:.0f} s", verdict(peer / ours, 4), f"{cosine:.4f}"])


def memory(folder: Path, minutes: float) -> None:
    print_header("Film", "Peak memory, all processes", "Time")
    longer_steps = {name: given | {"step": 3 * TR} for name, given in FEATURES.items()}  # to save time
    for length in (minutes, 10 * minutes):
        job = job_for(folder, longer_steps, video=write_film(folder / "film.mkv", 60 * length))
        seconds, gigabytes = command("extract", job, folder, peak_memory=True)
        print_row([f"{length:g} min", f"{gigabytes:.2f} GB", f"{seconds:.0f} s"])


def main() -> None:
    cases = {"race": race, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--only", nargs="+", choices=list(cases), default=list(cases))
    options = parser.parse_args()
    for case in options.only:
        with scratch_folder() as folder:
            cases[case](folder, options.minutes)


if __name__ == "__main__":
    main()

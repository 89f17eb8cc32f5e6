"""The costs that models and extractors declare, beside the time that they take inline."""

from pathlib import Path

from boldcast.devices import best_device
from boldcast.features.extraction import Models, extract_here
from boldcast.fitting.fitter import fittings
from boldcast.store.home import Store
from boldcast.study.simulated import simulate_study
from harness import print_header, print_row, run_cases, timed
from simulation import haemodynamic_study
from studies import gather_inputs, plan_here, run_fits

FEATURES = ("xclip", "image", "luminance", "whisper", "audio", "mfcc", "envelope", "causal_lm", "bert", "sentence")
MODELS = ("ridge", "temporal", "transformer", "attention", "mlp", "lstm", "ridge_decoder", "noema", "mindeye_mlp")


def features(folder: Path) -> None:
    """Without loading the model, which takes as long on Ray."""
    simulate_study(folder, films=1, stories=1, duration=40)
    for kind in FEATURES:
        job = {"study": {"root": str(folder)}, "features": {"f": {"kind": kind}}}
        entries, models = gather_inputs(job, needs_bold=False).catalogue.entries(), Models(best_device())
        models.load(entries[0].extractor)
        declared = sum(shard.cost() for entry in entries for shard in entry.shards())
        seconds, failures = timed(lambda: extract_here(entries, models, Store.configured()))  # noqa: B023
        assert not failures
        print_row([kind, f"{declared:.2f} s", f"{seconds:.2f} s"])


def models(folder: Path) -> None:
    job = haemodynamic_study(folder)
    run_fits(plan_here(job | {"models": {"m": {"kind": "mlp", "epochs": 1}}}))  # imports what training needs
    for kind in MODELS:
        fits = plan_here(job | {"models": {"m": {"kind": kind}}})
        declared = sum(each.cost() for each in fittings(fits))
        seconds, failures = timed(lambda: run_fits(fits))  # noqa: B023
        assert not failures
        print_row([kind, f"{declared:.2f} s", f"{seconds:.2f} s"])


if __name__ == "__main__":
    print_header("Kind", "Declared", "Measured")
    run_cases(__doc__, features, models)

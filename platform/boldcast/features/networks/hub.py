"""Finding a pretrained model, by its Hugging Face name or in a folder, at a fixed revision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from boldcast import network
from boldcast.errors import InputError, some
from boldcast.settings import default_environment
from boldcast.store.facts import Facts
from boldcast.store.files import read_json, write_json
from boldcast.store.keys import key_of

SETTINGS = ["README.md", "*.json", "*.txt", "*.model", "*.jinja"]
TORCH_WEIGHTS = (["*.safetensors"], ["*pytorch_model*.bin", "*.pt", "*.pth"])
OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*", "original/*", "*fp32*", "*fp16*"]


def local_folder(model: str, folder: Path) -> Path | None:
    """Return the absolute folder that `model` names, starting from `folder`, or None if it is a name on the hub."""
    return local.resolve() if (local := folder / Path(model).expanduser()).is_dir() else None


def pin(model: str, revision: str | None, folder: Path, facts: Facts) -> tuple[str, str]:
    """Return the model's name or absolute folder, and a revision that names its content.

    A model that is already downloaded stays at that revision, so that a rerun needs no network.
    """
    if local := local_folder(model, folder):
        files = [path for path in sorted(local.rglob("[!.]*")) if path.is_file() and ".git" not in path.parts]
        return str(local), key_of(*(facts.content_key(path) for path in files))
    return model, _snapshot(model, revision, SETTINGS).name


@cache
def settings(model: str, revision: str | None, *names: str) -> dict[str, Any]:
    """Return the contents of the first of these JSON files that the model has."""
    for name in names:
        if has_file(model, revision, name):
            return read_json(_snapshot(model, revision, SETTINGS) / name)
    raise InputError(f"model '{model}' has no {names[-1]}; check that it is the right type of model for this kind")


@cache
def has_file(model: str, revision: str | None, name: str) -> bool:
    """Return whether the model has this settings file."""
    return (_snapshot(model, revision, SETTINGS) / name).exists()


def download(
    model: str, revision: str | None, formats: Sequence[list[str]] = TORCH_WEIGHTS, quiet: bool = False
) -> Path:
    """Return the folder with the model's settings, and its weights in the first of `formats` that it has."""
    for weights in formats:
        folder = _snapshot(model, revision, SETTINGS + weights, quiet)
        if weight_bytes(folder):
            return folder
    raise InputError(f"model '{model}' has no weights ({some(formats[0])}); choose one that has")


def weight_bytes(folder: Path) -> int:
    """Return the total size of the weight files in a model's folder."""
    return sum(
        path.stat().st_size
        for path in folder.iterdir()
        if path.suffix in (".safetensors", ".bin", ".pt", ".pth", ".onnx")
    )


def _snapshot(model: str, revision: str | None, patterns: list[str], quiet: bool = True) -> Path:
    if Path(model).is_absolute():
        if not Path(model).is_dir():
            raise InputError(f"the model folder {model} does not exist; correct the path, or put the folder back")
        return Path(model)
    with default_environment(network.SILENT):  # which the hub's client reads as it is imported
        from huggingface_hub import constants, snapshot_download
        from huggingface_hub.utils import tqdm

    class Hidden(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

    # The hub's cache cannot tell a finished download from an interrupted one without asking the hub.
    record = Path(constants.HF_HUB_CACHE).parent / "boldcast" / f"{key_of(model, revision, patterns)}.json"
    if record.exists():
        folder, *files = (Path(constants.HF_HUB_CACHE) / name for name in read_json(record))
        if all(path.exists() for path in (folder, *files)):
            return folder
    with _reaching(model):
        bars = Hidden if quiet else None
        folder = Path(
            snapshot_download(
                model, revision=revision, allow_patterns=patterns, ignore_patterns=OTHER_RUNTIMES, tqdm_class=bars
            )
        )
    if not constants.HF_HUB_OFFLINE:
        write_json(record, [str(path.relative_to(constants.HF_HUB_CACHE)) for path in (folder, *folder.rglob("*"))])
    return folder


@contextmanager
def _reaching(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise InputError(
            f"model '{model}' is not a folder, and cannot be had from the Hugging Face hub ({type(error).__name__}); "
            "check the name, log in if it is gated, or run `boldcast fetch` on a machine with internet"
        ) from None

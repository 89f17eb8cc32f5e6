from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import boldcast
from boldcast.models.kinds import KINDS
from served import film_study, register, write_stimulus
from studies import planted_study

SIMPLE = {
    "light": {"kind": "luminance"},
    "sound": {"kind": "envelope"},
    "text": {"kind": "word_rate"},
    "pulse": {"kind": "signal", "values": 2},
}


@dataclass
class Lab:
    home: Path
    root: Path
    clip: dict  # a new stimulus's files, by track
    levels: np.ndarray  # its brightness and loudness in each TR

    def features(self, rows=20, first=0):
        return {name: np.load(self.root / f"planted/data/{name}_s0.npy")[first : first + rows] for name in "ab"}

    def bold(self):
        return np.load(self.root / "planted/data/01_s2.npy")

    def load(self, model):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BOLDCAST_HOME", str(self.home))
            return boldcast.load(model)


def options_of(kind):
    if kind == "ensemble":
        return {"kind": kind, "members": ["ridge", "mlp"]}
    return {"kind": kind} if resolve_name(KINDS[kind]).is_closed_form else {"kind": kind, "epochs": 2}


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """`planted-<kind>-01` for every kind, with two versions of the ridge; `film-<model>-01` for uploads."""
    root = tmp_path_factory.mktemp("lab")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOLDCAST_HOME", str(root / "home"))
        planted = planted_study(root / "planted", stimuli=4, rows=60)
        register(planted | {"models": {"ridge": {"kind": "ridge", "lags": [1]}}}, root)
        register(planted | {"models": {kind: options_of(kind) for kind in KINDS}}, root)
        whisper = {"kind": "whisper", "model": "openai/whisper-tiny", "layer": 1, "precision": "float32"}
        models = {
            "all": {"kind": "ridge", "lags": [0], "features": list(SIMPLE)},
            "seen": {"kind": "ridge", "lags": [0], "features": ["light", "sound"]},
            "late": {"kind": "ridge", "lags": [0, 2], "features": ["light", "sound"]},
            "heard": {"kind": "ridge", "lags": [0], "features": ["speech"]},
            "both": {"kind": "ridge", "lags": [0], "features": ["speech", "light"]},
        }
        register(film_study(root / "film", SIMPLE | {"speech": whisper}, models), root)
        register_on_cortex("film-seen-01", "film-cortex-01", root / "cortex")
    return Lab(root / "home", root, *write_stimulus(root / "clip", 6, seed=9))


def register_on_cortex(source, name, folder):
    """The left hemisphere follows brightness, and the right one loudness."""
    from boldcast.registry.versions import FIT_TAG, find
    from registered import open_client

    replace(boldcast.load(source).bundle, cortex=np.repeat([0, 1], 10_242)).save(folder)
    client = open_client()
    original = find(client, source)
    client.create_registered_model(name)
    client.create_model_version(name, folder.as_uri(), original.run_id, tags={FIT_TAG: original.tags[FIT_TAG]})

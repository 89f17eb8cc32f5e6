import os
import zlib

import numpy as np
import pytest
import torch

from boldcast.errors import InputError
from boldcast.features.networks import face_detection, hub
from boldcast.features.networks.facenet import build_facenet, embed_faces
from boldcast.media.frames import FrameRequest, Geometry
from boldcast.media.video import read_frames
from studies import feature_rows

# The first values that facenet-pytorch 2.6.0's InceptionResnetV1 gives for `seeded_weights` and `PICTURE`.
REFERENCE = [-0.008957, -0.133194, -0.054401, -0.054, 0.02338, 0.039723, -0.039935, -0.015579]
PICTURE = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (1, 160, 160, 3), dtype=np.uint8))


def seeded_weights(network):
    """Each depends on its name and shape alone, so that two implementations get the same."""
    weights = {}
    for name, value in network.state_dict().items():
        noise = np.random.default_rng(zlib.crc32(name.encode())).uniform(-1, 1, tuple(value.shape))
        is_scale = value.ndim == 1 and name.endswith(("weight", "running_var"))
        scaled = noise * (6 / value[0].numel()) ** 0.5 if value.ndim > 1 else is_scale + noise / 10
        weights[name] = torch.tensor(scaled).to(value.dtype)
    return weights


def test_facenet_equals_the_published_implementation():
    network = build_facenet()
    network.load_state_dict(seeded_weights(network))
    np.testing.assert_allclose(embed_faces(network, PICTURE)[0, : len(REFERENCE)], REFERENCE, atol=2e-5)


@pytest.fixture(params=["haar", "yunet"])
def detector(request):
    if request.param == "haar":
        return "haar", face_detection.haar()
    name = os.environ.get("YUNET_FOLDER", "opencv/face_detection_yunet")
    try:
        folder = hub.download(name, None, (["*.onnx"],))
    except InputError:
        pytest.skip("YuNet's weights cannot be downloaded here; YUNET_FOLDER may name a copy")
    return name, face_detection.yunet(min(folder.glob("*.onnx"), key=lambda path: len(path.name)))


def test_both_real_faces_are_found(real_data, detector):
    request = FrameRequest(np.array([0.5, 4, 8]), Geometry(360))
    for pixels in read_frames(real_data / "media/obama_speech.mp4", [request])[0].pixels:
        boxes = detector[1](pixels)
        assert len(boxes) == 2


def test_a_step_without_a_face_has_no_row(real_data, tmp_path, detector):
    (tmp_path / "facenet").mkdir()
    torch.save(seeded_weights(build_facenet()) | {"logits.bias": torch.zeros(8631)}, tmp_path / "facenet/vggface2.pt")
    options = {"kind": "face", "model": "facenet", "detector": detector[0], "step": 2, "frames": 2}
    film = feature_rows(options, video=real_data / "media/tears-of-steel.webm")
    assert film.vectors.shape[1] == 512 and (np.linalg.norm(film.vectors, axis=1) < 1.001).all()
    with_face = set(film.starts)
    assert {24, 36} <= with_face and not {8, 10, 48, 54} & with_face  # model-labelled, from the film's frames

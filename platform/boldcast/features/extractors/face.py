"""The FaceNet embedding of the largest face in each frame, averaged over the step. No face gives no row."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field

from boldcast.features.extractors.pretrained import HubModel, ModelName
from boldcast.features.networks import hub
from boldcast.features.networks.process_state import limited_opencv
from boldcast.features.series import Rows, Steps
from boldcast.media.frames import FrameRequest, Frames, Geometry
from boldcast.store.facts import Facts

if TYPE_CHECKING:
    import torch

HAAR = "haar"
ONNX = (["*.onnx"],)
SHORT_SIDE = 360  # frames are searched at this height
FACES_AT_ONCE = 32
FRAME_COST = 0.05  # seconds


class Face(HubModel):
    """The mean FaceNet embedding of each step's faces."""

    model: ModelName = "py-feat/facenet"
    detector: str = Field(
        "opencv/face_detection_yunet",
        description="The face detector is YuNet, by its Hugging Face name or its folder, or else `haar`.",
    )
    detector_revision: str | None = Field(
        None,
        description="The detector's revision on the hub. By default it stays at the one that was first downloaded.",
    )
    precision: Literal["float32"] = Field("float32", description="FaceNet always runs in float32.")
    frames: int = Field(4, ge=1, le=256, description="The number of frames in each step that are searched for a face.")

    reads = "video"

    def pinned(self, folder: Path, facts: Facts) -> Self:
        if self.detector == HAAR:  # in keys, the lack of a revision stands for it
            return super().pinned(folder, facts).model_copy(update={"detector_revision": None})
        detector, revision = hub.pin(self.detector, self.detector_revision, folder, facts)
        return super().pinned(folder, facts).model_copy(update={"detector": detector, "detector_revision": revision})

    def fetch(self) -> int:
        if self.detector != HAAR:
            hub.download(self.detector, self.detector_revision, ONNX)
        return super().fetch()

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"detector": None}

    def network_identity(self) -> list[Any]:
        return ["face", self.detector, self.detector_revision]

    def request(self, steps: Steps) -> FrameRequest:
        return FrameRequest(steps.centres(self.frames).ravel(), Geometry(SHORT_SIDE))

    def cost(self, source: Path, steps: Steps) -> float:
        return super().cost(source, steps) + len(steps) * self.frames * FRAME_COST

    @limited_opencv()
    def load(self, device: torch.device) -> tuple:
        from boldcast.features.networks import face_detection, facenet
        from boldcast.features.networks.memory import assign_devices

        network = facenet.load_facenet(self.weights_folder())
        assign_devices([sum(weight.nbytes for weight in network.parameters())], device, f"the model '{self.model}'")
        network.to(device)
        if self.detector == HAAR:
            return face_detection.haar(), network, device
        files = hub.download(self.detector, self.detector_revision, ONNX, quiet=True).glob("*.onnx")
        # The repository's other files are quantised variants, with longer names.
        return face_detection.yunet(min(files, key=lambda path: (len(path.name), path.name))), network, device

    @limited_opencv()
    def compute(self, model: tuple, clip: Frames, steps: Steps) -> Rows:
        import torch

        from boldcast.features.networks.face_detection import largest_face
        from boldcast.features.networks.facenet import INPUT_SIZE, embed_faces

        detect, network, device = model
        found = [largest_face(detect, pixels, INPUT_SIZE) for pixels in clip.pixels]
        with_face = [frame for frame, face in enumerate(found) if face is not None]
        if not with_face:
            return Rows.join([])
        faces = torch.from_numpy(np.stack([face for face in found if face is not None]))
        vectors = (
            torch.cat([embed_faces(network, part.to(device)) for part in faces.split(FACES_AT_ONCE)]).cpu().numpy()
        )
        uses = (clip.showing(steps.centres(self.frames))[:, :, None] == with_face).sum(axis=1)  # (steps, faces)
        counts = uses.sum(axis=1)
        return steps.rows(uses @ vectors / np.maximum(counts, 1)[:, None], counts > 0)

"""Finding the largest face in a picture, with OpenCV."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

CONFIDENCE = 0.8

Detector = Callable[[np.ndarray], np.ndarray]  # RGB → (faces, 4) as left, top, width, height


def yunet(weights: Path) -> Detector:
    """Return OpenCV's YuNet detector, from its ONNX file."""
    network = cv2.FaceDetectorYN.create(str(weights), "", (320, 320), CONFIDENCE)

    def detect(pixels: np.ndarray) -> np.ndarray:
        network.setInputSize((pixels.shape[1], pixels.shape[0]))
        _, faces = network.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        return np.empty((0, 4)) if faces is None else faces[:, :4]

    return detect


def haar() -> Detector:
    """Return OpenCV's Haar detector, which needs no download but finds only faces that look at the camera."""
    cascade = cv2.CascadeClassifier(str(Path(cv2.__file__).parent / "data" / "haarcascade_frontalface_alt2.xml"))

    def detect(pixels: np.ndarray) -> np.ndarray:
        return np.reshape(
            cascade.detectMultiScale(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 1.1, 5, minSize=(30, 30)), (-1, 4)
        )

    return detect


def largest_face(detect: Detector, pixels: np.ndarray, size: int) -> np.ndarray | None:
    """Return the largest face in RGB `pixels` (height, width, 3), stretched to (size, size, 3), or None."""
    boxes = detect(pixels)
    if not len(boxes):
        return None
    left, top, width, height = np.rint(boxes[(boxes[:, 2] * boxes[:, 3]).argmax()]).astype(int)
    face = pixels[max(top, 0) : top + height, max(left, 0) : left + width]
    if not face.size:
        return None
    return cv2.resize(face, (size, size), interpolation=cv2.INTER_AREA if len(face) > size else cv2.INTER_LINEAR)

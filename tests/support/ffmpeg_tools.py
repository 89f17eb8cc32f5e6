"""The `ffmpeg` command, as an independent maker and reader of media. Tests that call it are skipped without it."""

import shutil
import subprocess

import numpy as np
import pytest


def ffmpeg(*arguments):
    """Each string is split at its spaces, and each path is one argument. Returns what was written to `-`."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    words = [word for argument in arguments for word in (argument.split() if isinstance(argument, str) else [argument])]
    return subprocess.run(["ffmpeg", "-v", "error", "-y", *words], check=True, capture_output=True).stdout


def shown_by_ffmpeg(path, height, width):
    """(frames, height, width, 3)"""
    pixels = ffmpeg("-i", path, "-vsync passthrough -pix_fmt rgb24 -f rawvideo -")
    return np.frombuffer(pixels, np.uint8).reshape(-1, height, width, 3)

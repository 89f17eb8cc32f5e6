"""The shape of the BOLD response to an instant of activity."""

import math

import numpy as np

RESPONSE_PEAK = 5.0  # seconds
RESPONSE_LENGTH = 12.0  # seconds until it is back at its baseline


def haemodynamic_response(times: np.ndarray) -> np.ndarray:
    """Evaluate the double-gamma response, which peaks at 5 s and then undershoots, at these times in seconds."""
    times = np.maximum(times, 0)
    return np.exp(-times) * (times**5 / math.factorial(5) - times**15 / math.factorial(15) / 6)

"""Prediction endpoints on Ray Serve."""

import boldcast.engine  # noqa: F401  # it sets what Ray reads when it is first imported

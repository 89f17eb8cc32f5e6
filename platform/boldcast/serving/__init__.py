"""Prediction endpoints on Ray Serve."""

import boldcast.engine.cluster  # noqa: F401  # it imports Ray with its usage reports off

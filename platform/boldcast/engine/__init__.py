"""Where work runs: in the calling process, or on Ray."""

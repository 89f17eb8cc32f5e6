"""The extractors, the feature store and alignment to BOLD rows."""

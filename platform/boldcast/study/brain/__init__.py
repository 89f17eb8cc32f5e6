"""Brain images, atlases, and where each target lies."""

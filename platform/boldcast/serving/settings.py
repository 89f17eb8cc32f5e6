"""What a server can be told, by the options of `boldcast serve` or the `args` of a Serve configuration."""

from pydantic import Field, PositiveFloat, PositiveInt

from boldcast.options import Options

MEGABYTE = 2**20


class Settings(Options):
    replicas: PositiveInt = 1  # of the API, which runs the fitted models
    threads: PositiveInt = 1  # of each of those
    max_models: PositiveInt = 8
    max_models_mb: PositiveInt = 4096

    extractors: PositiveInt = 1  # the most replicas that extraction grows to
    extractor_cpus: PositiveInt = 1
    extractor_gpus: float = Field(0, ge=0, le=1)
    max_networks: PositiveInt = 6  # pretrained models that one extractor keeps loaded

    max_upload_mb: PositiveInt = 512
    max_seconds: PositiveFloat = 7200
    max_requests: PositiveInt = 64  # that one replica works on or keeps waiting

    @property
    def upload_bytes(self) -> int:
        return self.max_upload_mb * MEGABYTE

    @property
    def text_bytes(self) -> int:
        """Parsed text takes many times its size."""
        return min(self.upload_bytes, 64 * MEGABYTE)

    @property
    def held_bytes(self) -> int:
        """Of all the bodies and replies that one replica holds."""
        return max(2 * self.upload_bytes, 512 * MEGABYTE)

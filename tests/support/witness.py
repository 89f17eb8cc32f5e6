"""An extractor that reports on the worker that runs it."""

import json
import os
import tempfile
import time
from pathlib import Path

import ray

from my_package import Peak


class Witness(Peak):
    """From step `pause_at`, it writes what it sees beside its log, and waits while a file named `hold` is there."""

    pause_at: int = 0

    def compute(self, model, clip, steps):
        if steps.first >= self.pause_at:
            folder = Path(self.log).parent
            seen = {
                "resources": ray.cluster_resources(),
                "address": ray.get_runtime_context().gcs_address,
                "token": os.environ["RAY_AUTH_TOKEN"],
                "temporary": str(Path(tempfile.gettempdir()).resolve()),
            }
            (folder / "seen.partial").write_text(json.dumps(seen))
            (folder / "seen.partial").replace(folder / "seen.json")
            while (folder / "hold").exists():
                time.sleep(0.2)
        return super().compute(model, clip, steps)

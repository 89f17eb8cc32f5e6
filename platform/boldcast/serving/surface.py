"""The inflated cortex that the page draws on."""

from functools import cache

import numpy as np
import orjson


@cache
def surface_json() -> bytes:
    """The left and the right hemisphere of fsaverage5, which nilearn ships."""
    from nilearn.datasets import load_fsaverage, load_fsaverage_data

    meshes, depths = load_fsaverage("fsaverage5")["inflated"], load_fsaverage_data("fsaverage5", data_type="sulcal")
    hemispheres = [
        {
            "vertices": np.round(meshes.parts[side].coordinates.astype(float), 2).ravel().tolist(),
            "faces": meshes.parts[side].faces.ravel().tolist(),
            "depth": np.round(depths.data.parts[side].astype(float), 2).tolist(),
        }
        for side in ("left", "right")
    ]
    return orjson.dumps(hemispheres)

"""The inflated cortex that the page draws on."""

from functools import cache

import numpy as np
import orjson


@cache
def surface_json() -> bytes:
    """Return the vertices, faces and sulcal depths of fsaverage5's left and right hemispheres as JSON."""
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

"""Registering 27 subjects' ridge models in the embedded store, against MLflow's own `log_model` on the same files."""

from pathlib import Path

import nibabel
import numpy as np

from boldcast.fitting.result import bundle_folder
from boldcast.registry.catalogue import list_models
from boldcast.registry.client import experiment_id
from boldcast.registry.recording import record_job
from harness import best_of, print_header, print_row, scratch_folder, timed
from registered import fitted, open_client
from studies import gather_inputs, planted_study

SUBJECTS, PARCELS = 27, 1000


def write_atlas(path: Path) -> str:
    """On the 2 mm MNI grid."""
    labels = (np.arange(97 * 115 * 97) // 50 % PARCELS + 1).reshape(97, 115, 97).astype(np.int16)
    image = nibabel.Nifti1Image(labels, nibabel.affines.from_matvec(2 * np.eye(3), [-96, -132, -78]))
    image.set_sform(image.affine, "mni")
    image.to_filename(path)
    return str(path)


def log_models(results: dict) -> None:
    import mlflow  # after boldcast has turned its telemetry off

    client = open_client()
    mlflow.set_tracking_uri(client.tracking_uri)
    for number, fit in enumerate(results):
        with mlflow.start_run(experiment_id=experiment_id(client, "peer")):
            mlflow.pyfunc.log_model(
                name="model",
                loader_module="boldcast.registry.flavour",
                data_path=str(bundle_folder(fit)),
                pip_requirements=["torch"],
                registered_model_name=f"peer-{number}",
            )


def measure(has_atlas: bool) -> list[float]:
    with scratch_folder() as folder:
        job = planted_study(folder, [f"{n:02}" for n in range(SUBJECTS)], width=100, targets=PARCELS)
        job |= {"bold": {"atlas": write_atlas(folder / "atlas_MNI152.nii.gz")}} if has_atlas else {}
        inputs, results, files = fitted(job)
        client = open_client()
        first, _ = timed(lambda: record_job(inputs, results, files))
        inputs = gather_inputs(job)
        again, _ = timed(lambda: record_job(inputs, results, files))
        listing, models = best_of(3, lambda: list_models(client))
        assert [model["versions"][0]["has_cortex"] for model in models] == [has_atlas] * SUBJECTS
        return [first, again, listing, timed(lambda: log_models(results))[0]]


if __name__ == "__main__":
    rows = {"none": measure(False), "MNI volume": measure(True)}
    print_header("Atlas", "Register", "Unchanged rerun", "List", "`log_model`")
    for name, seconds in rows.items():
        print_row([name, *(f"{each:.2f} s" for each in seconds)])

"""The pickled .npy files of the Algonauts challenge, read without running their code and written for any NumPy."""

import io
import pickle
import pickletools
from typing import IO, Any

import numpy as np

from boldcast.errors import InputError

_ARRAY, _SCALAR = np.empty(0).__reduce__()[0], np.int64(0).__reduce__()[0]
ALLOWED = {("numpy", "ndarray"): np.ndarray, ("numpy", "dtype"): np.dtype} | {
    (f"numpy.{core}.multiarray", name): maker
    for core in ("core", "_core")
    for name, maker in (("_reconstruct", _ARRAY), ("scalar", _SCALAR))
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return ALLOWED[module, name]


def read_dictionary(file: IO[bytes], label: object) -> dict:
    """Read a dictionary that `np.save` pickled, allowing only NumPy's own types. `label` names it in errors."""
    try:
        major, _ = np.lib.format.read_magic(file)
        (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)
        return dict(_ArraysOnly(file).load().item())
    except (pickle.UnpicklingError, ValueError, TypeError, AttributeError, EOFError, IndexError) as error:
        raise InputError(f"{label} is not a dictionary of plain arrays ({error}); download it again") from None


def write_dictionary(file: IO[bytes], dictionary: dict) -> None:
    """Write a dictionary as `np.save` does, but in a form that NumPy before 1.26 can load too."""
    np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
    pickled = pickle.dumps(np.array(dictionary), protocol=3)
    copied = 0
    for opcode, name, position in pickletools.genops(io.BytesIO(pickled)):
        if opcode.name == "GLOBAL" and position is not None and str(name).startswith("numpy._core"):
            file.write(pickled[copied:position] + b"cnumpy.core")
            copied = position + len(b"cnumpy._core")
    file.write(pickled[copied:])

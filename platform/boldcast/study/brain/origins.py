"""Finds a file's template and hemisphere from its name, its sidecar and its header."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, some
from boldcast.study.brain.space import FSAVERAGE, INDIVIDUAL, MNI, NATIVE, SCANNER, SIDES
from boldcast.study.formats.bids_files import read_sidecar

# Entities whose values people choose freely, as in task-insomnia or task-right.
FREE_ENTITY = re.compile(r"(?:^|_)(?:sub|ses|task|acq|ce|rec|dir|run|site)-[^_.]*")
ENDING = re.compile(r"(\.(func|label|shape|dlabel|dscalar|dtseries|ptseries))?\.\w+(\.gz)?$", re.I)
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Other spellings of the values of `space-` and `tpl-`, in lower case. Blank ones name no template in particular.
SPELLINGS = {
    **dict.fromkeys(["t1w", "t1", "anat", "fsnative"], "T1w"),
    **dict.fromkeys(["boldref", "func", "bold"], "boldref"),
    **dict.fromkeys(["native", "individual", "orig", "scanner", "run", "session", "subject"], NATIVE),
    **dict.fromkeys(["standard", "std", "template", "other"], ""),
    **dict.fromkeys(["ixi549space", "icbm152"], "MNI152"),
    "t2w": "T2w",
    "acpc": "ACPC",
}
# The first pattern that matches counts. None takes the name from the match itself.
VOLUME_NAMES = {
    r"(?i)MNI152NLin\d+[abc]?A?sym|MNI152Lin|MNI305": None,
    r"(?i)icbm152.*nlin_asym_09": "MNI152NLin2009cAsym",
    r"(?i)FSL_?MNI152|MNI152_T1_\d|^(HarvardOxford|Juelich)-.*prob": "MNI152NLin6Asym",
    r"((?<![A-Z])MNI|(?<![A-Za-z])mni(?![a-z]))(152|2009|6|\dmm|(?!\d))|^BN_Atlas_|^AAL\d?(?![A-Za-z])": MNI,
}
SURFACE_NAMES = {
    r"(?i)fs_?LR|fsaverage_?LR": "fsLR",
    r"(?i)fsaverage_?sym": "fsaverageSym",
    r"(?i)fsaverage": FSAVERAGE,
    r"(?i)onavg": "onavg",
    r"(?i)fsnative": "T1w",
}
# Signs that a file with a template in its name has been moved out of that template.
MOVED = re.compile(r"(?i)(?:^|_)sub-|(?<![a-z])(t1w|native|anat|func|epi|subj(ect)?)(?![a-z])")
# The corners of the fields of view of FSL's, the 2009 and SPM's templates, in mm.
TEMPLATE_BOXES = np.array(
    [
        [[-90, -126, -72], [90, 90, 108]],
        [[-96, -132, -78], [96, 96, 114]],
        [[-98, -134, -72], [98, 98, 116]],
        [[-78, -112, -70], [78, 76, 85]],
        [[-78, -112, -50], [78, 76, 85]],
    ]
)
BOX_MARGIN = 6.0
XFORM_SCANNER, XFORM_TALAIRACH, XFORM_MNI = 1, 3, 4


def entity(name: str, key: str) -> str:
    """Return the value of a BIDS entity in a name, such as `01` for `sub`, or a blank."""
    return match[1] if (match := re.search(rf"(?:^|[_./]){key}-([A-Za-z0-9+]+)", name)) else ""


def stem_of(path: Path) -> str:
    """Return a file's name without an ending such as `.nii.gz` or `.func.gii`."""
    return ENDING.sub("", path.name)


def label_table_beside(atlas: Path) -> Path | None:
    """Return the table that names the labels of a BIDS segmentation, if there is one."""
    return table if "dseg" in atlas.name and (table := atlas.with_name(f"{stem_of(atlas)}.tsv")).is_file() else None


def sidecars_beside(path: Path) -> list[Path]:
    """Return the JSON files that have the image's name, with or without an ending such as `.func`."""
    return [beside for stem in (stem_of(path), path.stem) if (beside := path.with_name(f"{stem}.json")).is_file()]


def words_of(path: Path) -> list[str]:
    """Split a file's name into words, leaving out freely chosen ones such as a subject's or a task's name."""
    return WORD.findall(FREE_ENTITY.sub("", stem_of(path)))


def template_of(path: Path, is_volume: bool, stated: str = "") -> tuple[str, str]:
    """Return a file's template, and its subject if the template is one person's anatomy. Either may be blank.

    An entity of the name counts first, then a sidecar, then a template's name within the file's name, and last
    `stated`, which is what the file's header says.
    """
    stem = stem_of(path)
    named = _entity_template(stem, is_volume) or _sidecar_template(path, is_volume)
    if not named:
        named = _well_known(FREE_ENTITY.sub("", stem), is_volume)
        # A subject's image that is called MNI is in it, but a subject's copy of an atlas may not be.
        moved = MOVED.search(stem if re.search("(?i)atlas|parcel|prob", stem) else FREE_ENTITY.sub("", stem))
        if named and is_volume and moved:  # only an sform code for MNI can tell which way it was moved
            named, stated = "", "" if stated == SCANNER else stated
    if not named or (named == MNI and stated.startswith(MNI)):
        named = stated
    # On a CIFTI image, MNI is the template of the voxels, and says nothing of the mesh.
    if not is_volume and named.upper().startswith(MNI):
        named = ""
    return named, entity(stem, "sub") if named in INDIVIDUAL else ""


def canonical(name: str, is_volume: bool) -> str:
    """Return the standard spelling of a template's name."""
    if name.lower() in SPELLINGS:
        return SPELLINGS[name.lower()]
    return name if name.startswith(MNI) else _well_known(name, is_volume) or name


def _entity_template(text: str, is_volume: bool) -> str:
    name = canonical(entity(text, "space") or entity(text, "tpl"), is_volume)
    return f"{name}_cohort-{cohort}" if name.startswith(MNI) and (cohort := entity(text, "cohort")) else name


def _sidecar_template(path: Path, is_volume: bool) -> str:
    sidecar = {}
    with suppress(InputError):  # a JSON file of the same name need not be a sidecar
        sidecar = next(map(read_sidecar, sidecars_beside(path)), {})
    said = next((sidecar[key] for key in ("Space", "SpatialReference") if isinstance(sidecar.get(key), str)), "")
    if said.isalnum():
        return canonical(said, is_volume)
    return _entity_template(said, is_volume) or _well_known(said.rpartition("/")[2], is_volume)


def _well_known(text: str, is_volume: bool) -> str:
    for pattern, name in (VOLUME_NAMES if is_volume else SURFACE_NAMES).items():
        if match := re.search(pattern, text):
            return name or MNI + match[0][3:]
    return ""


def coded_template(code: int, affine: np.ndarray, shape: Sequence[int], is_series: bool) -> str:
    """Return the template that a NIfTI header's sform code gives, or a blank where the code cannot be trusted.

    ANTs and FreeSurfer write `scanner`, and AFNI wrote `Talairach`, on images in MNI space. So neither counts for an
    image with a template's field of view. For an atlas or mask, `scanner` counts only if the image is oblique.
    """
    if code == XFORM_MNI:
        return MNI
    turn = np.abs(affine[:3, :3]) / np.linalg.norm(affine[:3, :3], axis=0)
    is_oblique = np.sort(turn, axis=0)[1].max() > 1e-3
    box = np.sort([affine[:3, 3], affine[:3] @ [*np.subtract(shape, 1), 1]], axis=0)
    if not is_oblique and (np.abs(TEMPLATE_BOXES - box).max(axis=(1, 2)) <= BOX_MARGIN).any():
        return ""
    if code == XFORM_SCANNER and (is_series or is_oblique):
        return SCANNER
    return "Talairach" if code == XFORM_TALAIRACH else ""


def side_of(path: Path) -> str:
    """Return L or R by the `hemi` entity or a whole word of the file's name, or a blank if it does not say."""
    if (side := entity(path.name, "hemi")[:1].upper()) in ("L", "R"):
        return side
    pieces = re.split(r"[._\- ]", FREE_ENTITY.sub("", stem_of(path)).lower())
    words = [word.lower() for word in words_of(path)]
    for found, markers in ((pieces, ("l", "r")), (words, ("lh", "rh")), (words, ("left", "right"))):
        if len(said := {*found} & {*markers}) == 1:
            return said.pop()[0].upper()
    return ""


def side_of_labels(names: Iterable[str]) -> str:
    """Return L or R if most label names say so, as `7Networks_LH_Vis_1` does, and none says the other."""
    marks = [re.search(r"(?i)(?:^|[._\- ])(?:([lr])h?|(l)eft|(r)ight)(?:$|[._\- ])", name) for name in names]
    sides = [mark[mark.lastindex or 0].upper() for mark in marks if mark]
    return sides[0] if len(set(sides)) == 1 and 2 * len(sides) > len(marks) else ""


def named_sides(paths: Sequence[Path]) -> list[str]:
    """Return each file's hemisphere by its name. In a pair, `left` and `right` also count within a longer word."""
    names = [FREE_ENTITY.sub("", path.name).lower() for path in paths]
    if len(set(names)) == 2 and len({re.sub("left|right", "", name) for name in names}) == 1:
        return ["L", "R"] if names[0] < names[1] else ["R", "L"]
    return [side_of(path) for path in paths]


def left_first(stated: Mapping[Path, str], count: int, assume_same_space: bool) -> dict[str, Path]:
    """Return `count` files by hemisphere, left first. `stated` is the side that each file's contents give.

    Two files that say nothing are left and right in the order given. With `assume_same_space`, only their names count.
    """
    paths, sides = list(stated), []
    for path, named in zip(paths, named_sides(paths), strict=True):
        inner = "" if assume_same_space else stated[path]
        if named and inner and named != inner:
            raise InputError(
                f"{path} is named as the {SIDES[named]} hemisphere, but by its contents it is the {SIDES[inner]}; "
                "give the right file, or, if the name is right, set `bold.assume_same_space: true`"
            )
        sides.append(named or inner)
    if count > 2 or len(paths) < count or (count == 2 and sides[0] == sides[1] != ""):
        raise InputError(f"{some(paths)} are not the two hemispheres; give one file, or a left and a right one")
    if count == 2:
        sides = ["R", "L"] if sides[0] == "R" or sides[1] == "L" else ["L", "R"]
    return dict(sorted(zip(sides, paths, strict=True)))

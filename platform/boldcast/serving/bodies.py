"""Reading what a request sends, and writing the reply in the form that it asks for."""

import io
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson
import polars as pl
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from boldcast.errors import InputError
from boldcast.inference.predictor import Predictor
from boldcast.inference.requirements import as_matrix
from boldcast.serving.arrow import ARROW, matrix_table, read_matrices, write_table
from boldcast.serving.refusals import Malformed, Unsupported
from boldcast.serving.schemas import RequestBody
from boldcast.serving.uploads import Upload

JSON, FILES, NPY = "application/json", "multipart/form-data", "application/x-npy"
MOST_FILES = 16
SWITCHES = ("allow_missing", "tail")
LARGEST_VALUE = 1e30  # larger ones overflow inside a model


def sent_as(request: Request, *allowed: str) -> str:
    """Return the request's content type, which must be one of `allowed`."""
    kind = request.headers.get("content-type", JSON).partition(";")[0].strip().lower()
    if kind not in allowed:
        raise Unsupported(f"the Content-Type '{kind}' is not taken here; send {' or '.join(allowed)}")
    return kind


def wanted_as(request: Request, *offered: str) -> str:
    """Return the reply's type: the first offered one in `Accept`, or else Arrow for Arrow and JSON for the rest."""
    accepted = request.headers.get("accept", "")
    named = sorted((kind for kind in offered if kind in accepted), key=accepted.index)
    return named[0] if named else ARROW if ARROW in request.headers.get("content-type", "") else JSON


def read_arrays(schema: type[RequestBody], kind: str, body: bytes) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the body's arrays by name, each of shape (rows, columns), and its other fields."""
    if kind == ARROW:
        return read_matrices(body), {}
    try:
        fields = dict(schema.model_validate_json(body))
    except ValidationError as invalid:
        errors = invalid.errors(include_input=False)
        if errors[0]["type"] == "json_invalid":
            raise Malformed(f"{errors[0]['msg']}; correct the body") from None
        raise InputError(*map(describe_invalid, errors[:5])) from None
    lists = fields.pop("features", None) or {"bold": fields.pop("bold")}
    return {name: as_matrix(rows, len(rows[0]), f"'{name}'", float) for name, rows in lists.items()}, fields


def describe_invalid(error: Any) -> str:
    """Return one of pydantic's validation errors as a sentence for the sender."""
    advice = "; give a list of rows, each a list of numbers" if error["type"] == "list_type" else ""
    return f"{'.'.join(map(str, error['loc'])) or 'the body'}: {error['msg']}{advice}"


async def read_files(request: Request) -> tuple[list[Upload], dict[str, bool]]:
    """Return the form's uploads, and the values that it gives to any of `SWITCHES`."""
    uploads, switches = [], {}
    try:
        async with request.form(max_files=MOST_FILES, max_fields=MOST_FILES) as form:
            for field, part in form.multi_items():
                if not isinstance(part, str):
                    uploads.append(Upload(field, part.filename or "", await part.read()))
                elif field in SWITCHES:
                    switches[field] = TypeAdapter(bool).validate_python(part)
                elif part:  # a form sends an empty text for a file that was not chosen
                    raise InputError(f"'{field}' is text; upload the file itself, as the server reads no path or URL")
    except ValidationError:
        raise InputError(f"{field}: write true or false") from None
    except (HTTPException, ValueError, LookupError) as error:
        raise Malformed(f"the form cannot be read ({error}); send at most {MOST_FILES} files, as {FILES}") from None
    uploads = [upload for upload in uploads if upload.name or upload.content]
    if not uploads:
        raise InputError("the form has no file; upload a clip, audio, words or a signal")
    for upload in uploads:
        if not upload.content:
            raise InputError(f"{upload.name} is empty; upload it again")
    return uploads, switches


def check_numbers(values: np.ndarray, what: str, allow_missing: bool) -> None:
    """Refuse an array of shape (rows, columns) that has huge values, or NaN without `allow_missing`.

    Over HTTP a NaN is more often a mistake than a gap.
    """
    if values.size and not -LARGEST_VALUE < float(values.min()) <= float(values.max()) < LARGEST_VALUE:
        if (huge := (np.abs(values, dtype=float) >= LARGEST_VALUE).any(axis=1)).any():
            raise InputError(f"{what} has an infinite or huge value in row {huge.argmax()}; correct it")
        if not allow_missing:
            row = np.isnan(values).any(axis=1).argmax()
            raise InputError(f"{what} has NaN or null in row {row}; fill it in, or set allow_missing")


def encoded(predictor: Predictor, bold: np.ndarray, kind: str) -> Response:
    """Return the reply that carries predicted BOLD of shape (rows, targets), in the content type `kind`."""
    if kind == ARROW:
        return _reply(predictor, write_table(matrix_table("bold", bold), _as_text(versioned(predictor))), kind)
    if kind == NPY:
        np.save(file := io.BytesIO(), bold)
        return _reply(predictor, file.getvalue(), kind)
    return json_reply(predictor, {"bold": np.ascontiguousarray(bold)})


def decoded(predictor: Predictor, ranking: pl.DataFrame, kind: str) -> Response:
    """Return the reply that carries a decoder's ranked segments, in the content type `kind`."""
    if kind == ARROW:
        return _reply(predictor, write_table(ranking.to_arrow(), _as_text(versioned(predictor))), kind)
    steps = ranking.group_by("time", maintain_order=True).agg(segments=pl.struct(pl.exclude("time")))
    pool = predictor.pool()
    candidates = {"segments": len(pool.segments), "stimuli": pool.stimuli}
    return json_reply(predictor, {"candidates": candidates, "steps": steps.to_dicts()})


def json_reply(predictor: Predictor, content: dict[str, Any]) -> Response:
    """Return a JSON reply with this content and the model's name, version and TR."""
    return _reply(predictor, orjson.dumps(versioned(predictor) | content, option=orjson.OPT_SERIALIZE_NUMPY), JSON)


def versioned(predictor: Predictor) -> dict[str, Any]:
    """Return the model's name, version and TR, which every reply about it carries."""
    return {"model": predictor.name, "version": predictor.version, "tr": predictor.tr}


def _as_text(facts: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in facts.items()}


def _reply(predictor: Predictor, body: bytes, kind: str) -> Response:
    headers = {f"X-Boldcast-{name}": quote(value) for name, value in _as_text(versioned(predictor)).items()}
    return Response(body, headers=headers, media_type=kind)

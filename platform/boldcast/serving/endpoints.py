"""The work behind each endpoint."""

import asyncio
from collections.abc import Awaitable, Callable

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from boldcast.errors import InputError, some
from boldcast.inference.requirements import as_matrix
from boldcast.registry.catalogue import list_models
from boldcast.serving import bodies
from boldcast.serving.arrow import ARROW
from boldcast.serving.bodies import FILES, JSON, NPY
from boldcast.serving.model_cache import LoadedModel, ModelCache
from boldcast.serving.refusals import NotFound, check_length, check_values
from boldcast.serving.schemas import DecodeRequest, EncodeRequest, Listed, Listing
from boldcast.serving.settings import Settings
from boldcast.serving.uploads import ExtractionRequest, Features

BYTES_PER_VALUE = {JSON: 16, ARROW: 8, NPY: 8}  # of a prediction and its reply
BYTES_PER_SEGMENT = 1000


class Endpoints:
    """Answers the requests that the routes have parsed. `extract` turns uploaded files into features."""

    def __init__(
        self, settings: Settings, models: ModelCache, extract: Callable[[ExtractionRequest], Awaitable[Features]]
    ) -> None:
        self.settings, self.models, self.extract = settings, models, extract

    async def encode(self, request: Request, model: str, allow_missing: bool, tail: bool) -> Response:
        """Reply with the BOLD that an encoder predicts from uploaded files or from feature arrays."""
        if bodies.sent_as(request, JSON, ARROW, FILES) == FILES:
            loaded, features = await self._from_files(request, model, allow_missing, tail)
        else:
            loaded, features = await self._from_arrays(request, model, allow_missing)
        predictor, rows = loaded.predictor, len(next(iter(features.values())))
        wanted = bodies.wanted_as(request, JSON, ARROW, NPY)
        request.scope["usage"].hold(rows * len(predictor.targets) * BYTES_PER_VALUE[wanted])
        return bodies.encoded(predictor, await loaded.batcher.submit(features, rows), wanted)

    async def decode(self, request: Request, model: str, tr: float | None, top: int, allow_missing: bool) -> Response:
        """Reply with a decoder's `top` segments for each step of a run's BOLD."""
        arrays, fields = bodies.read_arrays(DecodeRequest, bodies.sent_as(request, JSON, ARROW), await request.body())
        tr, top = fields.get("tr") or tr, fields.get("top") or top
        allow_missing = fields.get("allow_missing") or allow_missing
        if "bold" not in arrays:
            raise InputError(f"the table has the columns [{some(arrays)}]; send one named bold, with a list per row")
        loaded = await self._model(request, model, "decode")
        predictor = loaded.predictor
        if tr is None:
            raise InputError("tr is missing; give the seconds between the rows, in the JSON or as ?tr=")
        bold = as_matrix(arrays["bold"], len(predictor.targets), "the BOLD", float)
        check_length(len(bold) * tr, self.settings.max_seconds)
        bodies.check_numbers(bold, "the BOLD", allow_missing)
        request.scope["usage"].hold(bold.nbytes + len(bold) * top * BYTES_PER_SEGMENT)
        wanted = bodies.wanted_as(request, JSON, ARROW)
        question = await asyncio.to_thread(predictor.question, bold, tr, top)
        ranking = await loaded.batcher.submit(question, len(bold))
        return await asyncio.to_thread(bodies.decoded, predictor, ranking, wanted)

    async def listing(self) -> Listing:
        """Return the registered models."""
        return Listing(
            models=[
                Listed(**model, version=model["latest"], task="decode" if model["decodes"] else "encode")
                for model in await self.models.ask(list_models)
            ]
        )

    async def description(self, request: Request, model: str) -> Response:
        """Reply with a model's task, kind, features and targets."""
        predictor = (await self._model(request, model)).predictor
        requirements = predictor.requirements
        features = {
            name: {"kind": one.kind, "track": one.track_name if one.reads else name, "width": requirements.widths[name]}
            for name, one in requirements.extractors.items()
        }
        description = {
            "task": "decode" if predictor.is_decoder else "encode",
            "kind": predictor.bundle.model.kind,
            "features": features,
            "targets": predictor.targets,
            "has_cortex": predictor.bundle.cortex is not None,
        }
        return bodies.json_reply(predictor, description)

    async def cortex(self, request: Request, model: str) -> Response:
        """Reply with the model's target at each vertex of fsaverage5."""
        predictor = (await self._model(request, model)).predictor
        if predictor.bundle.cortex is None:
            raise NotFound(f"the targets of '{model}' have no place on the cortex; fit it with an atlas or a surface")
        return bodies.json_reply(predictor, {"targets": np.ascontiguousarray(predictor.bundle.cortex)})

    async def _from_files(
        self, request: Request, model: str, allow_missing: bool, tail: bool
    ) -> tuple[LoadedModel, Features]:
        uploads, form = await bodies.read_files(request)
        loaded = await self._model(request, model, "encode")
        predictor, allow_missing = loaded.predictor, allow_missing or form.get("allow_missing", False)
        features = await self.extract(
            ExtractionRequest(predictor.requirements, len(predictor.targets), uploads, allow_missing)
        )
        return loaded, predictor.with_tail(features) if tail and form.get("tail", True) else features

    async def _from_arrays(self, request: Request, model: str, allow_missing: bool) -> tuple[LoadedModel, Features]:
        arrays, fields = bodies.read_arrays(EncodeRequest, bodies.sent_as(request, JSON, ARROW), await request.body())
        allow_missing = fields.get("allow_missing") or allow_missing
        loaded = await self._model(request, model, "encode")
        requirements = loaded.predictor.requirements
        for name, values in arrays.items():
            bodies.check_numbers(values, f"feature '{name}'", allow_missing)
        features = requirements.matrices(arrays, allow_missing)
        rows = len(next(iter(features.values())))
        check_length(rows * requirements.tr, self.settings.max_seconds)
        check_values(rows * max(len(loaded.predictor.targets), *requirements.widths.values()), "the prediction")
        return loaded, features

    async def _model(self, request: Request, model: str, task: str | None = None) -> LoadedModel:
        loaded = await self.models.get(model)
        request.scope["usage"].model = loaded.predictor.name
        what, own = ("a decoder", "decode") if loaded.predictor.is_decoder else ("an encoder", "encode")
        if task not in (None, own):
            raise InputError(f"'{model}' is {what}; post to /{own}")
        return loaded

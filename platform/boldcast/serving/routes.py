"""The HTTP contract, with its OpenAPI pages."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.responses import FileResponse

from boldcast import __version__
from boldcast.errors import InputError
from boldcast.serving import schemas
from boldcast.serving.arrow import ARROW
from boldcast.serving.bodies import FILES, JSON, NPY, SWITCHES, describe_invalid
from boldcast.serving.endpoints import Endpoints
from boldcast.serving.surface import surface_json

PAGE = str(files("boldcast.serving") / "page")
PAGE_POLICY = "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'"
MODEL = "/v1/models/{model:reference}"
BINARY = {"schema": {"type": "string", "format": "binary"}}
REFUSALS = {
    400: "The body cannot be parsed",
    401: "The token is missing or wrong",
    403: "A server without a token was called from elsewhere, or by another user",
    404: "No such model, alias or version",
    408: "The body stopped arriving",
    413: "Too large or too long",
    415: "A kind of body or file that is not taken",
    422: "The input does not fit the model",
    503: "Overloaded, or the registry or a pretrained model is out of reach",
}

Model = Annotated[str, Path(max_length=300, description="`name`, `name@alias` or `name/version`")]
AllowMissing = Annotated[bool, Query(description="Count what is missing or NaN as absent")]
Tail = Annotated[bool, Query(description="For files: run on after the stimulus, until the response is over")]


class Reference(StringConvertor):
    """Matches `name`, `name@alias` or `name/version` as one parameter of a path."""

    regex = "[^/]+(?:/[0-9]+|/latest)?"


def create_api(endpoints: Endpoints, gather_metrics: Callable[[], Awaitable[bytes]], has_token: bool) -> FastAPI:
    """Return the FastAPI application, with its routes, its OpenAPI pages and the page for trying a model."""
    register_url_convertor("reference", Reference())
    api = FastAPIOffline(title="boldcast", version=__version__, redoc_url=None, redirect_slashes=False)

    def documented(reply: type, *also_as: str, takes: dict[str, Any] | None = None) -> dict[str, Any]:
        responses = {status: {"model": schemas.Refusal, "description": why} for status, why in REFUSALS.items()}
        extra: dict[str, Any] = {"security": [{"token": []}]} if has_token else {}
        return {
            "response_model": reply,
            "responses": {200: {"content": dict.fromkeys(also_as, BINARY)}} | responses,
            "openapi_extra": extra | ({"requestBody": {"required": True, "content": takes}} if takes else {}),
        }

    @api.post(f"{MODEL}/encode", **documented(schemas.Encoded, ARROW, NPY, takes=_encode_bodies()))
    async def encode(
        request: Request, model: Model, allow_missing: AllowMissing = False, tail: Tail = True
    ) -> Response:
        """Predict BOLD from one stimulus's files, or from its features with one row per TR."""
        return await endpoints.encode(request, model, allow_missing, tail)

    @api.post(f"{MODEL}/decode", **documented(schemas.Decoded, ARROW, takes=_array_bodies(schemas.DecodeRequest)))
    async def decode(
        request: Request,
        model: Model,
        tr: Annotated[float | None, Query(gt=0, allow_inf_nan=False)] = None,
        top: Annotated[schemas.Top, Query()] = 10,
        allow_missing: AllowMissing = False,
    ) -> Response:
        """Rank the model's segments for each step of a run's raw BOLD."""
        return await endpoints.decode(request, model, tr, top, allow_missing)

    @api.get("/v1/models", **documented(schemas.Listing))
    async def list_models() -> schemas.Listing:
        """The registered models."""
        return await endpoints.listing()

    @api.get(MODEL, **documented(schemas.Described))
    async def describe_model(request: Request, model: Model) -> Response:
        """What a model takes and gives. This loads it."""
        return await endpoints.description(request, model)

    @api.get(f"{MODEL}/cortex", **documented(schemas.Cortex))
    async def cortex(request: Request, model: Model) -> Response:
        """Where a model's targets lie on fsaverage5."""
        return await endpoints.cortex(request, model)

    @api.get("/health")
    async def health() -> schemas.Health:
        """Endpoints while the server is up, without a token."""
        return schemas.Health()

    @api.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(await gather_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @api.exception_handler(RequestValidationError)
    async def refuse(request: Request, invalid: RequestValidationError) -> Response:
        raise InputError(*map(describe_invalid, invalid.errors()))

    _add_page(api)
    api.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return api


def _add_page(api: FastAPI) -> None:
    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(f"{PAGE}/index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    @api.get("/page/surface.json", include_in_schema=False)
    def surface() -> Response:
        return Response(surface_json(), media_type=JSON, headers={"Cache-Control": "max-age=86400"})

    api.mount("/page", StaticFiles(directory=PAGE))


def _array_bodies(schema: type[schemas.RequestBody]) -> dict[str, Any]:
    return {JSON: {"schema": schema.model_json_schema()}, ARROW: BINARY}


def _encode_bodies() -> dict[str, Any]:
    tracks = dict.fromkeys(("video", "audio", "words", "signal", "file"), BINARY["schema"])
    form = {"type": "object", "properties": tracks | {name: {"type": "boolean"} for name in SWITCHES}}
    return _array_bodies(schemas.EncodeRequest) | {FILES: {"schema": form}}

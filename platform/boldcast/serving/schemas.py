"""The JSON that the API takes and gives, as the OpenAPI pages show it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Row = Annotated[list[float | None], Field(min_length=1, fail_fast=True)]
Matrix = Annotated[list[Row], Field(min_length=1, fail_fast=True)]
Top = Annotated[int, Field(ge=1, le=100, description="How many segments to rank for each step")]


class Sent(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    allow_missing: bool = Field(False, description="Count what is missing or null as absent")


class EncodeRequest(Sent):
    features: dict[str, Matrix] = Field(min_length=1, description="Each feature by name, with one row per TR")


class DecodeRequest(Sent):
    bold: Matrix = Field(description="One run's raw rows, with a column for each of the model's targets")
    tr: float | None = Field(None, gt=0, description="Seconds between rows; required here or in the query")
    top: Top | None = None


class Versioned(BaseModel):
    model: str
    version: int
    tr: float


class Encoded(Versioned):
    bold: list[list[float | None]] = Field(description="Rows × targets; null for a target that was never measured")


class Segment(BaseModel):
    rank: int
    cosine: float | None
    stimulus: str
    start: float
    end: float
    words: str | None


class Step(BaseModel):
    time: float = Field(description="The step's end, in seconds of the run")
    segments: list[Segment]


class Candidates(BaseModel):
    segments: int = Field(description="How many were ranked")
    stimuli: list[str] = Field(description="Those of the model's study, which the segments are from")


class Decoded(Versioned):
    candidates: Candidates
    steps: list[Step]


class Feature(BaseModel):
    kind: str
    track: str = Field(description="The name to upload its file under")
    width: int


class Described(Versioned):
    task: Literal["encode", "decode"]
    kind: str
    features: dict[str, Feature]
    targets: list[str]
    has_cortex: bool


class Cortex(BaseModel):
    model: str
    version: int
    targets: list[int] = Field(description="The target at each vertex of fsaverage5, left then right; −1 for none")


class Listed(BaseModel):
    name: str
    task: Literal["encode", "decode"]
    kind: str
    version: int = Field(description="The latest")
    aliases: dict[str, int]


class Listing(BaseModel):
    models: list[Listed]


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy")

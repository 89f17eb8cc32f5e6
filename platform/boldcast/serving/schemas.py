"""The JSON that the API takes and gives, as the OpenAPI pages show it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Row = Annotated[list[float | None], Field(min_length=1, fail_fast=True)]
Matrix = Annotated[list[Row], Field(min_length=1, fail_fast=True)]
Top = Annotated[int, Field(ge=1, le=100, description="How many segments to rank for each step.")]


class RequestBody(BaseModel):
    """The fields that every JSON request may have."""

    model_config = ConfigDict(extra="forbid", strict=True)

    allow_missing: bool = Field(False, description="Count what is missing or null as absent.")


class EncodeRequest(RequestBody):
    """The features from which to predict BOLD."""

    features: dict[str, Matrix] = Field(
        min_length=1, description="Each feature by name, as rows × columns with one row per TR."
    )


class DecodeRequest(RequestBody):
    """The BOLD of one run, for which to rank segments."""

    bold: Matrix = Field(description="One run's raw rows, with a column for each of the model's targets.")
    tr: float | None = Field(None, gt=0, description="The seconds between rows. It is required here or in the query.")
    top: Top | None = None


class Versioned(BaseModel):
    """The model version that answered, and its TR in seconds."""

    model: str
    version: int
    tr: float


class Encoded(Versioned):
    """The BOLD that an encoder predicts."""

    bold: list[list[float | None]] = Field(
        description="The prediction as rows × targets. An unmeasured target is null."
    )


class Segment(BaseModel):
    """One ranked stretch of a stimulus, with its times in seconds."""

    rank: int
    cosine: float | None
    stimulus: str
    start: float
    end: float
    words: str | None


class Step(BaseModel):
    """The ranked segments for one step of the run."""

    time: float = Field(description="The step's end, in seconds of the run.")
    segments: list[Segment]


class Candidates(BaseModel):
    """The segments that the decoder chose among."""

    segments: int = Field(description="The number of segments that were ranked.")
    stimuli: list[str] = Field(description="The stimuli of the model's study that the segments are from.")


class Decoded(Versioned):
    """A decoder's ranking for each step of a run."""

    candidates: Candidates
    steps: list[Step]


class Feature(BaseModel):
    """One of a model's features, and its number of columns."""

    kind: str
    track: str = Field(description="The name to upload its file under.")
    width: int


class Described(Versioned):
    """What a model takes and gives."""

    task: Literal["encode", "decode"]
    kind: str
    features: dict[str, Feature]
    targets: list[str]
    has_cortex: bool


class Cortex(BaseModel):
    """Where a model's targets lie on the cortex."""

    model: str
    version: int
    targets: list[int] = Field(description="The target at each vertex of fsaverage5, left then right; −1 for none.")


class Listed(BaseModel):
    """One registered model."""

    name: str
    task: Literal["encode", "decode"]
    kind: str
    version: int = Field(description="The number of the latest version.")
    aliases: dict[str, int]


class Listing(BaseModel):
    """All registered models."""

    models: list[Listed]


class Health(BaseModel):
    """The reply of a server that is up."""

    status: Literal["ok"] = "ok"


class Refusal(BaseModel):
    """The reply to a request that failed."""

    detail: str = Field(description="The cause and the remedy.")

"""Why a request is turned down, and with which status. Any other `InputError` is a 422."""

from typing import ClassVar

from boldcast.errors import BoldcastError, InputError

MOST_VALUES = 25_000_000  # in one array, sent or returned


class HttpError(BoldcastError):
    """An error that is answered with a status of its own. A subclass sets `status`."""

    status: ClassVar[int]


class Malformed(HttpError, InputError):
    """The body cannot be parsed."""

    status = 400


class Unauthorised(HttpError, InputError):
    """The token is missing or wrong."""

    status = 401


class Forbidden(HttpError, InputError):
    """A server without a token was called from elsewhere, or by another user."""

    status = 403


class NotFound(HttpError, InputError):
    """There is no such model, alias or version."""

    status = 404


class TooSlow(HttpError, InputError):
    """The body stopped arriving."""

    status = 408


class TooLarge(HttpError, InputError):
    """The request or its reply is over a limit on size or length."""

    status = 413


class Unsupported(HttpError, InputError):
    """The server does not read this kind of body or file."""

    status = 415


class Unavailable(HttpError):
    """The server is overloaded, or cannot read the registry or a model. The request can be tried again."""

    status = 503


def status_of(error: BoldcastError) -> int:
    """Return the HTTP status that answers an error."""
    return error.status if isinstance(error, HttpError) else 422 if isinstance(error, InputError) else 500


def check_length(seconds: float, limit: float) -> None:
    """Refuse an input that lasts longer than `limit` seconds."""
    if seconds > limit:
        raise TooLarge(f"the input lasts {seconds:,.0f} s, and this server takes {limit:,g} s; send it in parts")


def check_values(count: int, what: str) -> None:
    """Refuse an array of `count` values if that is over `MOST_VALUES`. `what` names it in the message."""
    if count > MOST_VALUES:
        raise TooLarge(f"{what} comes to {count:,} values, and the limit is {MOST_VALUES:,}; send fewer rows at a time")

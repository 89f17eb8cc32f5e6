"""Why a request is turned down, and with which status. Any other `InputError` is a 422."""

from boldcast.errors import BoldcastError, InputError

MOST_VALUES = 25_000_000  # in one array, sent or returned


class Malformed(InputError):
    status = 400


class Unauthorised(InputError):
    status = 401


class Forbidden(InputError):
    status = 403


class NotFound(InputError):
    status = 404


class TooSlow(InputError):
    status = 408


class TooLarge(InputError):
    status = 413


class Unsupported(InputError):
    status = 415


class Unavailable(BoldcastError):
    status = 503


def status_of(error: BoldcastError) -> int:
    return getattr(error, "status", 422 if isinstance(error, InputError) else 500)


def check_length(seconds: float, limit: float) -> None:
    if seconds > limit:
        raise TooLarge(f"the input lasts {seconds:,.0f} s, and this server takes {limit:,g} s; send it in parts")


def check_values(count: int, what: str) -> None:
    if count > MOST_VALUES:
        raise TooLarge(f"{what} comes to {count:,} values, and the limit is {MOST_VALUES:,}; send fewer rows at a time")

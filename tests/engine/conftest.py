from clusters import start  # noqa: F401

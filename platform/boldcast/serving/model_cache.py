"""Finding registered models, following their aliases, and keeping the recently used ones loaded."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cachetools import LRUCache

from boldcast.errors import BoldcastError, InputError, describe
from boldcast.inference.bundle import Bundle
from boldcast.inference.predictor import Predictor
from boldcast.registry.client import open_client
from boldcast.registry.versions import download, find
from boldcast.serving.batching import Batcher
from boldcast.serving.metrics import ApiMetrics
from boldcast.serving.refusals import NotFound, Unavailable
from boldcast.serving.settings import MEGABYTE, Settings
from boldcast.store.home import Store

FRESH = 0.5  # seconds for which the registry's answer is used without asking again
STALE = 1.5  # and after which a request waits for the new one
PATIENCE = 2.0  # how long it waits, if there is a version to go on with
LONGEST_WAIT = 20.0  # and if there is none
MOST_REFERENCES = 1024
BATCH_ROWS = 1024
INLINE_ROWS, INLINE_WORK = 32, 2**27  # rows, and rows × bytes of weights, that take about a millisecond

Key = tuple[str, int, int]  # name, version and time of creation: the numbers start again if a model is deleted
log = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class LoadedModel:
    """A model version in memory, with the batcher that runs it."""

    predictor: Predictor
    batcher: Batcher[Any, Any]  # takes runs' features, or a decoder's questions
    size_bytes: int


@dataclass
class ResolvedReference:
    """The version that a reference, such as `name@alias`, named when the registry was last asked."""

    version: Any = None
    asked: float = -math.inf
    answered: float = -math.inf
    asking: asyncio.Task[LoadedModel] | None = None


class ModelCache:
    """Resolves references to model versions, and keeps the most recently used versions in memory."""

    def __init__(self, settings: Settings, metrics: ApiMetrics, store: Store) -> None:
        self.settings, self.metrics, self.store = settings, metrics, store
        self.resolutions: LRUCache[str, ResolvedReference] = LRUCache(MOST_REFERENCES)
        self.loaded: LRUCache[Key, LoadedModel] = LRUCache(settings.max_models)
        self.sizes: dict[Key, int] = {}  # in bytes; apart from the models, since reading one counts as a use of it
        self.loading = asyncio.Lock()
        self.threads = ThreadPoolExecutor(4)  # of its own, so that a registry that hangs holds up no prediction

    @cached_property
    def client(self) -> Any:
        """The registry's client, which is opened on first use."""
        return open_client(self.store)

    async def ask[Answer](self, question: Callable[[Any], Answer]) -> Answer:
        """Return `question(client)`, run on a thread. A failure is raised as `NotFound` or `Unavailable`."""
        try:
            async with asyncio.timeout(LONGEST_WAIT):
                return await asyncio.get_running_loop().run_in_executor(self.threads, lambda: question(self.client))
        except InputError as error:
            raise NotFound(*error.problems) from None
        except Exception as error:
            log.warning("The registry failed: %s", describe(error))
            cause = error if isinstance(error, BoldcastError) else type(error).__name__
            raise Unavailable(f"the model registry cannot be read ({cause}); try again") from None

    async def get(self, reference: str) -> LoadedModel:
        """Return the model that a reference names. When an alias moves, the old one answers until the new one loads."""
        known, now = self.resolutions.setdefault(reference, ResolvedReference()), time.monotonic()
        if not known.asking and (known.version is None or now - known.answered > FRESH):
            known.asked, known.asking = now, asyncio.create_task(self._resolve(reference, known))
            known.asking.add_done_callback(lambda task: task.cancelled() or task.exception())  # none may await it
        if asking := known.asking:
            if known.version is not None and now - known.answered > STALE:
                await asyncio.wait([asking], timeout=max(0, known.asked + PATIENCE - now))
            if known.version is None:
                return await asyncio.shield(asking)
        return await self._load(known.version)

    async def _resolve(self, reference: str, known: ResolvedReference) -> LoadedModel:
        try:
            version = await self.ask(lambda client: find(client, reference))
            loaded = await self._load(version)
            known.version = version
            return loaded
        except NotFound:
            known.version = None
            raise
        finally:
            known.answered, known.asking = time.monotonic(), None

    async def _load(self, version: Any) -> LoadedModel:
        key = (version.name, int(version.version), version.creation_timestamp)
        if key not in self.loaded:
            async with self.loading:  # one at a time, which bounds memory and reads none twice
                if key not in self.loaded:
                    self._add(key, await asyncio.to_thread(self._read, version))
        return self.loaded[key]

    def _read(self, version: Any) -> LoadedModel:
        try:
            bundle = Bundle.load(download(self.client, version))
        except Exception as error:
            log.exception("Version %s of %s cannot be loaded", version.version, version.name)
            cause = describe(error)
            raise Unavailable(f"version {version.version} of '{version.name}' cannot be loaded: {cause}") from None
        predictor = Predictor(bundle, version.name, int(version.version))
        work: Callable[[list[Any]], list[Any]] = (
            predictor.decode_many if predictor.is_decoder else predictor.predict_many
        )

        def counted(runs: list[Any]) -> list[Any]:
            self.metrics.batch_size.observe(len(runs))
            return work(runs)

        size = sum(tensor.nbytes for tensor in bundle.module.state_dict().values())
        if bundle.candidates is not None:
            size += 2 * int(bundle.candidates.estimated_size())  # as they were saved, and at unit length
        return LoadedModel(predictor, Batcher(counted, BATCH_ROWS, min(INLINE_ROWS, INLINE_WORK // size)), size)

    def _add(self, key: Key, loaded: LoadedModel) -> None:
        self.loaded[key], self.sizes[key] = loaded, loaded.size_bytes
        while (
            len(self.loaded) > 1 and sum(self.sizes[at] for at in self.loaded) > self.settings.max_models_mb * MEGABYTE
        ):
            self.loaded.popitem()
        self.sizes = {at: self.sizes[at] for at in self.loaded}
        self.metrics.loads.inc()
        self.metrics.loaded.clear()
        for name, version, _ in self.loaded:
            self.metrics.loaded.labels(name, version).set(1)

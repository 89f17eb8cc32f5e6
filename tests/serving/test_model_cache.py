"""The server's loaded models, in front of a real registry."""

import asyncio
import shutil
import sqlite3

import pytest

import registered
from boldcast.registry.versions import download, find, promote
from boldcast.serving import model_cache
from boldcast.serving.metrics import ApiMetrics
from boldcast.serving.refusals import NotFound, Unavailable
from boldcast.serving.settings import Settings
from boldcast.store.home import Store
from registered import open_client
from served import register
from studies import planted_study

NAME = "planted-m-01"


@pytest.mark.slow
def test_a_loaded_version_outlasts_a_broken_successor_and_registry_but_not_its_alias(tmp_path, home, monkeypatch):
    monkeypatch.setattr(model_cache, "FRESH", 0)
    monkeypatch.setattr(model_cache, "STALE", 0)
    monkeypatch.setattr(model_cache, "PATIENCE", 60)
    for lag in (1, 2):
        register(planted_study(tmp_path) | {"models": {"m": {"kind": "ridge", "lags": [lag]}}}, tmp_path)
    client, models = open_client(), model_cache.ModelCache(Settings(), ApiMetrics("test"), Store.configured())

    async def version_of(reference):
        return (await models.get(reference)).predictor.version

    async def story():
        for alias in ("kept", "dropped"):
            promote(client, NAME, "1", alias)
            assert await version_of(f"{NAME}@{alias}") == 1
        client.delete_registered_model_alias(NAME, "dropped")
        with pytest.raises(NotFound, match="no alias"):
            await version_of(f"{NAME}@dropped")
        shutil.rmtree(download(client, find(client, f"{NAME}/2")))
        promote(client, NAME, "2", "kept")
        assert await version_of(f"{NAME}@kept") == 1
        with pytest.raises(Unavailable, match="version 2"):
            await version_of(f"{NAME}/2")
        with sqlite3.connect(home / "mlflow/mlflow.db") as database:
            database.execute("ALTER TABLE registered_models RENAME TO lost")
        assert await version_of(f"{NAME}@kept") == 1
        with pytest.raises(Unavailable, match="registry"):
            await version_of(NAME)

    asyncio.run(story())


@pytest.mark.parametrize("limit", [{"max_models": 2}, {"max_models_mb": 1}])
def test_the_model_that_has_gone_longest_unused_makes_room(tmp_path, limit):
    job = planted_study(tmp_path, width=50, targets=1000)  # 0.4 MB of weights
    registered.register(job | {"models": {name: {"kind": "ridge", "lags": [2]} for name in "xyz"}})
    models = model_cache.ModelCache(Settings(**limit), ApiMetrics("test"), Store.configured())

    async def story():
        for name in "xyxz":
            await models.get(f"planted-{name}-01")

    asyncio.run(story())
    (gauge,) = models.metrics.loaded.collect()
    assert {sample.labels["model"] for sample in gauge.samples} == {"planted-x-01", "planted-z-01"}

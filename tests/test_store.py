import json
import tracemalloc

import numpy as np
import pytest
import zarr

from coreshift import store
from coreshift.errors import CoreshiftError
from coreshift.store import Store, write_store

ROWS = np.random.default_rng(0).integers(0, 256, (1001, 4, 4), np.uint8)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "CHUNK_BYTES", 48)
    monkeypatch.setattr(store, "SHARD_BYTES", 96)
    with write_store(tmp_path / "a.zarr", {}) as writer:
        writer.add("set", ROWS.shape, ROWS, {"path": list(range(len(ROWS)))})
    return tmp_path / "a.zarr"


def test_a_store_is_plain_zarr_in_few_files(path):
    np.testing.assert_array_equal(zarr.open_group(path)["set"][:], ROWS)
    assert sum(file.is_file() for file in path.rglob("*")) <= 36
    rows = Store(path)["set"]
    np.testing.assert_array_equal(np.concatenate(list(rows.batches(7))), ROWS)
    np.testing.assert_array_equal(rows.take(wanted := [1000, 3, 3, 4, 5, 6, 7, 2, 1]), ROWS[wanted])


def test_writing_holds_far_less_than_a_shard_in_memory(tmp_path):
    row = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    with write_store(tmp_path / "a.zarr", {}) as writer:
        tracemalloc.start()
        rows = writer.add("set", (400, *row.shape), [row] * 400, {})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < rows.array.shards[0] * row.nbytes / 10


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:-1])])
def test_a_missing_or_cut_shard_is_refused(path, damage):
    damage(path / "set/c/2/0/0")
    with pytest.raises(CoreshiftError, match=r"(?s)damaged.*set/c/2/0/0"):
        Store(path)


def test_a_newer_format_is_refused(path):
    manifest = path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(CoreshiftError, match="Upgrade coreshift"):
        Store(path)


def test_a_failed_write_leaves_the_old_store_whole(path):
    before = Store(path).digest
    with pytest.raises(ValueError, match="shorter"), write_store(path, {}) as writer:
        writer.add("set", ROWS.shape, ROWS[:500], {})
    assert Store(path).digest == before
    assert list(path.parent.iterdir()) == [path]

import errno
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import DataLoader

from coreshift import StoreDataset
from coreshift.errors import CoreshiftError
from coreshift.storage import blocks, store
from coreshift.storage.cache import Cache
from coreshift.storage.store import Store, write_store
from coreshift.storage.tensors import read_tensors, write_tensors

ROWS = np.random.default_rng(0).integers(0, 256, (1001, 4, 4), np.uint8)


def keys(numbers):
    return {"sha256": [f"image {number}" for number in numbers]}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "CHUNK_BYTES", 64)
    monkeypatch.setattr(blocks, "SMALLEST_BYTES", 512)
    with write_store(tmp_path / "a.zarr", {}) as writer:
        writer.add("set", ROWS.shape, ROWS, {"path": list(range(len(ROWS))), **keys(range(len(ROWS)))})
    return tmp_path / "a.zarr"


def test_a_store_is_plain_zarr_in_few_files(path):
    array = zarr.open_group(path)["set"]
    shards = [array[shard, :count] for shard, count in enumerate(array.attrs["shard_rows"])]
    np.testing.assert_array_equal(np.concatenate(shards), ROWS)
    assert sum(file.is_file() for file in path.rglob("*")) <= 80
    rows = Store(path)["set"]
    np.testing.assert_array_equal(rows.read_all(), ROWS)
    np.testing.assert_array_equal(rows.take(wanted := [1000, 3, 3, 4, 5, 6, 7, 2, 1]), ROWS[wanted])


@pytest.mark.parametrize("count", [5000, 50_000])
def test_a_set_of_any_size_has_few_files_and_a_new_image_changes_about_one(count):
    def files(numbers):
        names = keys(numbers)["sha256"]
        cut = blocks.cut_blocks(names, blocks.block_capacity(len(names), 224 * 224 * 3))
        assert [row for block in cut for row in block] == list(range(len(names)))
        return {tuple(names[block.start : block.stop]) for block in cut}

    added = np.random.default_rng(0).choice(count, 50, replace=False)
    before, after = files(np.setdiff1d(range(count), added)), files(range(count))
    assert len(after) < 2100
    assert len(after - before) < 2 * len(added)


def test_twins_are_stored_as_their_difference_and_refuse_other_images(tmp_path):
    def write_images(images):
        with write_store(tmp_path / "train.zarr", {}) as writer:
            writer.add("set", images.shape, images, keys(range(20)) | {"pixels": [row.sum().item() for row in images]})
        return Store(tmp_path / "train.zarr")["set"].columns["pixels"]

    images, twins = ROWS[:20], ROWS[100:140].reshape(20, 2, 4, 4)
    columns = keys(range(20)) | {"base_pixels": write_images(images)}
    with write_store(tmp_path / "aood.zarr", {store.BASE: "train.zarr"}) as writer:
        writer.add("set", twins.shape, twins ^ images[:, None], columns)
    np.testing.assert_array_equal(Store(tmp_path / "aood.zarr")["set"].read_all(), twins)
    write_images(ROWS[20:40])
    with pytest.raises(CoreshiftError, match="crafted from other images"):
        Store(tmp_path / "aood.zarr")["set"]


def test_a_changed_byte_is_refused_when_its_shard_is_read(path):
    shard = path / "set/c.2.0.0.0"
    shard.write_bytes(shard.read_bytes()[:20] + b"changed!" + shard.read_bytes()[28:])
    with pytest.raises(CoreshiftError, match=r"(?s)damaged.*set/c\.2\.0\.0\.0"):
        Store(path)["set"].read_all()


def test_writing_holds_a_few_shards_in_memory_however_large_the_set(tmp_path):
    row = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    with write_store(tmp_path / "a.zarr", {}) as writer:
        tracemalloc.start()
        writer.add("set", (1000, *row.shape), [row] * 1000, keys(range(1000)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1000 * row.nbytes / 10


def test_a_set_is_a_pytorch_dataset(path):
    batches = list(DataLoader(StoreDataset(path, "set"), batch_size=300))
    np.testing.assert_array_equal(np.concatenate([batch["image"] for batch in batches]), ROWS)
    assert batches[1]["path"][0] == 300


def test_the_cache_distrusts_damage_and_drops_the_least_recently_used_as_it_fills(tmp_path):
    cache = Cache(tmp_path, 1e-6)
    for number in range(4):
        cache.put(f"key{number}", bytes([number]) * 200)
        os.utime(next(tmp_path.rglob(f"key{number}")), (number, number))
    assert cache.get("key0") == bytes(200)
    cache.put("key4", bytes(200))
    assert [f"key{number}" in cache for number in range(5)] == [True, False, True, True, True]
    for damaged in (b"", bytes(100), b"x" + bytes(203)):
        next(tmp_path.rglob("key0")).write_bytes(damaged)
        assert cache.get("key0") is None


@pytest.mark.parametrize("call", ["read_bytes", "stat", "unlink"])
def test_the_cache_bears_what_another_machines_pruning_looks_like_on_nfs(tmp_path, monkeypatch, call):
    cache = Cache(tmp_path, 1)
    for key in ("key-stale", "key-other"):
        cache.put(key, b"data")
    still_open = next(tmp_path.rglob("key-stale")).with_name(".nfs0001")
    still_open.touch()
    usual = getattr(Path, call)

    def stale(path, *arguments, **options):
        if path.name == "key-stale":
            raise OSError(errno.ESTALE, "Stale file handle")
        return usual(path, *arguments, **options)

    monkeypatch.setattr(Path, call, stale)
    assert cache.get("key-stale") == (None if call == "read_bytes" else b"data")
    Cache(tmp_path, 0).prune()
    assert "key-other" not in cache
    assert still_open.exists()


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:-1])])
def test_a_missing_or_cut_shard_is_refused(path, damage):
    damage(path / "set/c.2.0.0.0")
    with pytest.raises(CoreshiftError, match=r"(?s)damaged.*set/c\.2\.0\.0"):
        Store(path)


def test_a_newer_format_is_refused(path):
    manifest = path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(CoreshiftError, match="Upgrade coreshift"):
        Store(path)


def test_a_failed_write_leaves_the_old_store_whole(path):
    before = Store(path).digest
    with pytest.raises(ValueError, match="shorter"), write_store(path, {}) as writer:
        writer.add("set", ROWS.shape, ROWS[:500], keys(range(len(ROWS))))
    assert Store(path).digest == before
    assert list(path.parent.iterdir()) == [path]


def test_tensors_that_share_memory_are_written_to_a_file_that_colleagues_can_read(tmp_path):
    whole = torch.arange(12.0).view(3, 4)
    tensors = {"whole": whole, "again": whole, "row": whole[1], "column": whole[:, 1]}
    write_tensors(tmp_path / "tensors", tensors)
    torch.testing.assert_close(read_tensors(tmp_path / "tensors"), tensors)
    (tmp_path / "plain").touch()
    assert (tmp_path / "tensors").stat().st_mode == (tmp_path / "plain").stat().st_mode

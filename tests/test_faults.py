"""Crashes, full disks, damaged files and an absent hub end in recovery or in one message."""

import resource
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from project import DATA_STAGES, TRAINER_STAGES, environment, repro

from coreshift.app.cli import main
from coreshift.app.projects import edit_params
from coreshift.config.schema import read_yaml
from coreshift.pipeline.pairs.catalogue import Decode
from coreshift.storage.atomic import replacing
from coreshift.storage.cache import Cache
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

# Kills DVC and the stage in the midst of the stage's writing: just before its n-th rename or link.
ASSASSIN = """
import os, signal, sys

stage, left = os.environ["KILL"].split()
def hook(event, _):
    global left
    if event in ("os.rename", "os.symlink") and not (left := int(left) - 1):
        os.killpg(os.getsid(0), signal.SIGKILL)
if sys.orig_argv[2:4] == ["stage", stage]:
    sys.dont_write_bytecode = True
    sys.addaudithook(hook)
"""
KILLS = {"link": 2, "segment": 1, "pair": 3, "saliency": 3, "aood": 3, "train": 2, "embed": 2, "score": 3, "report": 2}


def outputs(folder):
    return {name: stage["outs"] for name, stage in read_yaml(Path(folder, "dvc.lock"))["stages"].items()}


def leftovers():
    return list(Path().rglob("*.partial"))


def test_a_kill_in_every_stage_changes_no_result(project, built, tmp_path):
    for folder in (".dvc/cache", ".cache", "data/links", "data/stores", "runs", "models", "results"):
        shutil.rmtree(folder)
    Path("dvc.lock").unlink()
    (tmp_path / "sitecustomize.py").write_text(ASSASSIN)
    entries = 0
    for stage, count in KILLS.items():
        changes = {"PYTHONPATH": str(tmp_path), "KILL": f"{stage} {count}"}
        done = subprocess.run(["dvc", "repro"], env=environment(**changes), start_new_session=True)
        assert done.returncode == -signal.SIGKILL, stage
        if stage in ("train", "embed"):
            assert len(Cache(Path(".cache"), 0)) > entries
        entries = len(Cache(Path(".cache"), 0)) - (stage == "train")  # its checkpoint goes when it ends
    assert repro() == ["report"]
    assert outputs(".") == outputs(built)
    assert leftovers() == []


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("stage", [*DATA_STAGES[2:], *TRAINER_STAGES])
def test_a_full_disk_is_one_message_and_harms_nothing(project, stage, cached, capsys):
    arguments = ["stage", stage, *["mine", "cts", "0"][: 0 if stage == "report" else 1 if stage in DATA_STAGES else 3]]
    if not cached:
        shutil.rmtree(".cache")
    stores = [Layout("mine").store(name) for name in ("train", "test", "saliency", "aood")]
    before, limits = [Store(path).digest for path in stores], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (35_000, limits[1]))  # writes beyond this fail, as on a full disk
    try:
        status = main(arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert capsys.readouterr().err.count("error: ") == 1
    assert [Store(path).digest for path in stores] == before
    assert leftovers() == []
    assert main(arguments) == 0


def test_a_cut_shard_stops_training_and_dvc_restores_it(project, capsys):
    shard = next(Layout("mine").store("aood").glob("train/c.0.0.0.0.0.0"))
    shard.write_bytes(shard.read_bytes()[:-10])
    assert main(["train"]) == 1
    assert "aood.zarr is damaged" in capsys.readouterr().err
    repro()
    assert main(["train"]) == 0


def test_a_cut_file_in_the_cache_is_computed_again(project, monkeypatch):
    shutil.rmtree(".cache", ignore_errors=True)
    assert main(["stage", "pair", "mine"]) == 0
    before, decoded, decode = Store(Layout("mine").store("test")).digest, [], Decode.one
    next(Path(".cache/entries").glob("*/*")).write_bytes(b"cut")
    monkeypatch.setattr(Decode, "one", lambda self, item: decoded.append(item) or decode(self, item))
    assert main(["stage", "pair", "mine"]) == 0
    assert (Store(Layout("mine").store("test")).digest, len(decoded)) == (before, 1)


def test_an_unreachable_hub_is_one_message_and_no_random_weights(project, tmp_path):
    edit_params({"detectors": ["knn"], "train.knn": {"backbone": "resnet18.tv_in1k", "weights": None}})
    with socket.socket() as silent:  # bound, but it refuses connections
        silent.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        impatient = (
            "import time; time.sleep = lambda _: None; from coreshift.app.cli import main; exit(main(['train']))"
        )
        command = [sys.executable, "-P", "-c", impatient]  # the hub's client waits between its tries
        done = subprocess.run(command, capture_output=True, text=True, env=environment(**hub))
    assert done.returncode == 1
    assert done.stderr.startswith("error: Cannot load the weights of `resnet18.tv_in1k` from the Hugging Face hub")
    assert not Path("runs/mine/knn-0").exists()


def test_a_folder_that_a_killed_writer_moved_aside_comes_back_and_a_live_writer_is_left_alone(here):
    Path(".model.1.partial/previous-model").mkdir(parents=True)
    Path(".model.1.partial/previous-model/weights").write_text("old")
    Path(".model.1.partial/model.writer").touch()
    with replacing(Path("model")) as first:
        first.mkdir()
        assert Path("model/weights").read_text() == "old"
        with replacing(Path("model")) as second:
            second.mkdir()
        (first / "weights").write_text("new")
    assert [path.read_text() for path in here.rglob("*") if path.is_file()] == ["new"]

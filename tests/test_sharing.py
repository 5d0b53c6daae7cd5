"""A second clone takes a project's results from a remote, with or without the raw images."""

import json
import shutil
import sys
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer
from project import TRAINER_STAGES, commit, repro, run

from coreshift.app.cli import main
from coreshift.app.process import EXTRAS
from coreshift.app.projects import edit_params
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store


@pytest.fixture
def folder_remote(project, tmp_path):
    run("dvc", "remote", "add", "--default", "shared", str(tmp_path / "remote"))


@pytest.fixture
def s3_remote(project, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"DEFAULT_REGION": "us-east-1", "ENDPOINT_URL": endpoint}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="results")
    run("dvc", "remote", "add", "--default", "shared", "s3://results/coreshift")
    run("dvc", "remote", "modify", "shared", "endpointurl", endpoint)
    yield
    server.stop()


@pytest.fixture
def pull(built, tmp_path, monkeypatch):
    def push_clone_and_pull():
        run("dvc", "push")
        shutil.rmtree("disk")
        commit()
        run("git", "clone", ".", str(tmp_path / "clone"))
        monkeypatch.chdir(tmp_path / "clone")
        assert main(["init", "."]) == 0
        shutil.copytree(built / "weights", "weights", dirs_exist_ok=True)
        run("dvc", "pull")
        assert Path("results/metrics.json").read_text() == (built / "results/metrics.json").read_text()

    return push_clone_and_pull


def stores():
    return [Store(Layout("mine").store(name)).digest for name in ("masks", "train", "test", "saliency", "aood")]


def learning_rate():
    return json.loads(Path("models/mine/cts-0/model.json").read_text())["train"]["learning_rate"]


@pytest.mark.parametrize("remote", ["folder_remote", "s3_remote"])
def test_a_clone_at_another_path_pulls_and_recomputes_nothing(request, remote, pull, built):
    request.getfixturevalue(remote)
    pull()
    shutil.copytree(built / "disk", "data/raw")
    assert repro() == ["link"]  # links are not data, so no remote holds them
    assert not Path(".cache").exists()


def test_a_machine_without_raw_images_trains_and_keeps_its_stores(folder_remote, pull):
    pull()
    pulled = stores()
    with pytest.raises(AssertionError, match="the folder data/raw/a is missing"):
        repro()
    edit_params({"train.cts.learning_rate": 0.01})
    assert repro("--downstream", "train") == TRAINER_STAGES
    assert learning_rate() == 0.01

    edit_params({"train.cts.learning_rate": 0.02})
    base_install = f"import sys; sys.modules.update(dict.fromkeys({[*EXTRAS, 'coreshift.pipeline']}))"
    output = run(
        sys.executable, "-P", "-c", f"{base_install}; from coreshift.app.cli import main; exit(main(['train']))"
    )
    assert "shifted" in output
    assert learning_rate() == 0.02
    assert stores() == pulled

"""Training under torchrun, with two gloo ranks on loopback."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest
import rank_gradients
import torch
from project import environment, run

from coreshift.app.projects import edit_params


def test_two_ranks_have_the_losses_gradients_and_queues_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    launch = "import sys; from coreshift.trainer.training.ranks import launch; launch(2, *sys.argv[1:])"
    run(sys.executable, "-P", "-c", launch, rank_gradients.__file__, str(tmp_path))
    expected = {name: rank_gradients.step(name) for name in rank_gradients.SETUPS}
    for name in expected:
        assert max(gradient.abs().max() for gradient in expected[name]["gradients"].values()) > 0.01
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-3, atol=1e-5)


def losses():
    rows = csv.DictReader(Path("results/pairs/mine/cts-0/loss.csv").read_text().splitlines())
    return [float(row["loss"]) for row in rows]


def test_the_train_stage_starts_its_ranks_and_reports_their_failure(project):
    edit_params({"train.cts.student": "pretrained", "train.cts.learning_rate": 1e-4})
    run("coreshift", "stage", "train", "mine", "cts", "0")
    alone = losses()
    edit_params({"compute.ranks": 2})
    run("coreshift", "stage", "train", "mine", "cts", "0")
    assert losses() != alone  # batch norm sees half of each batch
    assert losses() == pytest.approx(alone, rel=0.02)

    edit_params({"train.cts.temperature": 1e-45})
    done = subprocess.run(["coreshift", "train"], capture_output=True, text=True, env=environment())
    assert done.returncode == 1
    assert "error: The loss is not finite" in done.stderr
    assert "Traceback" not in done.stderr

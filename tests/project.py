"""Drive a project with real DVC and Git processes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

DATA_STAGES = ["link", "segment", "pair", "saliency", "aood"]
TRAINER_STAGES = ["train", "embed", "score", "report"]


def environment(**changes):
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **changes}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def stages_run(*options):
    """The full names of the stages that `dvc repro` runs."""
    return re.findall(r"Running stage '(.*?)'", run("dvc", "repro", *options))


def repro(*options):
    return [name.partition("@")[0] for name in stages_run(*options)]


def commit():
    run("git", "config", "user.name", "test")
    run("git", "config", "user.email", "test@example.org")
    run("git", "add", ".")
    run("git", "commit", "--message", "Results")


def changed():
    """The stages whose own inputs differ from the last run's."""
    return sorted(name.split("@")[0] for name in json.loads(run("dvc", "status", "--json")))

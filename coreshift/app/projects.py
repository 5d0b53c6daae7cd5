"""`coreshift init` and `coreshift preset`: make a DVC project, and change its settings."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from coreshift.app.stages import WEIGHTS, code
from coreshift.config import params
from coreshift.config.schema import choices, read_yaml, validate
from coreshift.errors import CoreshiftError
from coreshift.storage.layout import EXTERNAL_SCORES
from coreshift.storage.outputs import replacing_output

NULL, SEQUENCE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:seq"
TEMPLATE = Path(__file__).parents[1] / "project"
COPIED = ("params.yaml", "datasets.yaml", "dvc.yaml")
IGNORED = ("/.code/", "/.cache", "/data/", "/runs/", "/models/", "/results/")


def init(folder: Path) -> None:
    """Make a project. In an existing one, write the files that are missing, and link this installation's source."""
    is_project = (folder / ".dvc").is_dir() and all((folder / name).exists() for name in COPIED[:2])
    if not is_project:
        _make_repository(folder)
    for name, target in {**{name: name for name in COPIED}, "scores.md": f"{EXTERNAL_SCORES}/README.md"}.items():
        if not (folder / target).exists():
            (folder / target).parent.mkdir(exist_ok=True)
            shutil.copyfile(TEMPLATE / name, folder / target)
    with chdir(folder):
        code()
    if is_project:
        print(f"{folder} is already a project. It now points at this installation of coreshift.")
    else:
        print(f"Made a project in {folder}. Run `dvc repro` there.")


def _make_repository(folder: Path) -> None:
    if taken := [name for name in COPIED if (folder / name).exists()]:
        raise CoreshiftError(f"{folder} already holds {', '.join(taken)}. Choose another folder.")
    if not find_spec("dvc"):
        raise ModuleNotFoundError(name="dvc")
    (folder / "data" / "raw").mkdir(parents=True, exist_ok=True)
    if subprocess.run(["git", "rev-parse"], cwd=folder, capture_output=True).returncode:
        _run(folder, "git", "init")
    # -P keeps the folder's own Python files off the import path.
    dvc = (sys.executable, "-P", "-m", "dvc")
    if not (folder / ".dvc").exists():
        _run(folder, *dvc, "init", *([] if (folder / ".git").exists() else ["--subdir"]))
    for setting in ("core.analytics", "core.check_update"):
        _run(folder, *dvc, "config", setting, "false")
    _append(folder / ".gitignore", *IGNORED, "__pycache__/")
    _append(folder / ".dvcignore", "__pycache__")
    for weights in WEIGHTS:
        _append(folder / weights / ".gitignore", "*", "!.gitignore")


def _append(path: Path, *lines: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write("\n" * bool(file.tell()) + "\n".join(lines) + "\n")


def _run(folder: Path, *command: str) -> None:
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise CoreshiftError(f"`{' '.join(command)}` failed in {folder}: {result.stderr.strip()}")


def preset(name: str) -> dict[str, Any]:
    """A preset's changes to params.yaml."""
    presets = {path.stem: path for path in sorted((TEMPLATE / "presets").glob("*.yaml"))}
    if name not in presets:
        raise CoreshiftError(f"There is no preset `{name}`. {choices(name, presets)}")
    return read_yaml(presets[name])


def edit_params(changes: Mapping[str, Any], file: Path = params.FILE) -> None:
    """Change values in params.yaml, and keep its comments."""
    read_yaml(file)  # for its messages
    yaml = YAML()
    yaml.width = 120
    yaml.representer.add_representer(type(None), lambda out, _: out.represent_scalar(NULL, "null"))
    yaml.representer.add_representer(list, lambda out, items: out.represent_sequence(SEQUENCE, items, flow_style=True))
    data = params.change(yaml.load(file), changes)
    validate(params.Params, data, file)
    with replacing_output(file) as new:
        yaml.dump(data, new)

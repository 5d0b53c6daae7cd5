"""`coreshift init` and `coreshift preset`: make a DVC project, and change its settings."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from coreshift.atomic import replacing
from coreshift.config import params
from coreshift.config.schema import choices, read_yaml, validate
from coreshift.errors import CoreshiftError

NULL, SEQUENCE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:seq"
COPIED = ("params.yaml", "datasets.yaml", "dvc.yaml")
CODE = "code: {shared: .code/shared, pipeline: .code/pipeline, trainer: .code/trainer}\n"
IGNORED = ("/.code/", "/.cache/", "/data/", "/runs/", "/models/", "/results/")


def init(folder: Path) -> None:
    code = folder / "code.yaml"
    if code.exists() and code.read_text() == CODE:
        _link_code(folder)
        print(f"{folder} is already a project. It now points at this installation of coreshift.")
        return
    if taken := [name for name in (*COPIED, code.name) if (folder / name).exists()]:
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
    _append(folder / ".gitignore", *IGNORED)
    _append(folder / ".dvcignore", "__pycache__")
    for side in ("pipeline", "trainer"):
        _append(folder / "weights" / side / ".gitignore", "*", "!.gitignore")
    for name in COPIED:
        shutil.copyfile(params.TEMPLATE / name, folder / name)
    code.write_text(CODE)
    _link_code(folder)
    print(f"Made a project in {folder}. Run `dvc repro` there.")


def _link_code(folder: Path) -> None:
    """The stages depend on the installed source through these links, so an upgrade invalidates them."""
    (folder / ".code").mkdir(exist_ok=True)
    for name, package in {
        "shared": "coreshift",
        "pipeline": "coreshift.pipeline",
        "trainer": "coreshift.trainer",
    }.items():
        (folder / ".code" / name).unlink(missing_ok=True)
        (folder / ".code" / name).symlink_to(import_module(package).__path__[0], target_is_directory=True)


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
    presets = {path.stem: path for path in sorted((params.TEMPLATE / "presets").glob("*.yaml"))}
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
    with replacing(file) as new:
        yaml.dump(data, new)

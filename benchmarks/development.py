"""The 13 development pairs, in the scratch project: each as it is, and as NAME_told with its kind of novelty."""

import json
from pathlib import Path

import scratch

from coreshift.app.projects import TEMPLATE
from coreshift.config.schema import read_yaml

PLAN = read_yaml(Path(__file__).with_name("development.yaml"))
KINDS: dict[str, str] = {pair: kind for kind, pairs in PLAN["kinds"].items() for pair in pairs}
TOLD = "_told"
TESTS = ("standard", "shifted")


def configure() -> None:
    built_in, lines = read_yaml(TEMPLATE / "datasets.yaml"), []
    for pair, kind in KINDS.items():
        sample = {site: {"root": f"{scratch.RAW}/sets/{pair}", **folders} for site, folders in PLAN["sample"].items()}
        entry = built_in.get(pair, sample)
        lines += [] if pair in built_in else [f"{pair}: {json.dumps(entry)}"]
        lines.append(f"{pair}{TOLD}: {json.dumps(entry | {'looking_for': kind})}")
    scratch.configure({"pairs": list(KINDS), "detectors": ["core"]}, "\n".join(lines))

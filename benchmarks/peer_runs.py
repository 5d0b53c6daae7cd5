"""Run the scripts in peers/, in an environment of their own."""

import sys
from dataclasses import dataclass
from pathlib import Path

from scratch import run

SCRIPTS = Path(__file__).resolve().parent / "peers"
OPENVINO = "openvino==2026.5.1"  # installed without its dependencies, which leaves its telemetry out


def peers_python() -> Path:
    """The peers' interpreter, which is installed in the work folder on first use."""
    folder = Path(".peers")
    python = folder.absolute() / "bin" / "python"
    if not (folder / "installed").exists():
        run(sys.executable, "-m", "venv", folder)
        install = (python, "-m", "pip", "install", "--quiet")
        run(*install, "-r", SCRIPTS / "requirements.txt")
        run(*install, "--force-reinstall", "--no-deps", "opencv-python-headless", OPENVINO)
        (folder / "installed").touch()
    return python


@dataclass(frozen=True)
class Peers:
    python: Path
    device: str

    def run(self, script: str, *arguments: object) -> float:
        """The seconds that peers/with_SCRIPT.py takes."""
        return run(self.python, SCRIPTS / f"with_{script}.py", *arguments)

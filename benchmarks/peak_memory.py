"""Run a command, and write the peak megabytes of its largest process: OUT COMMAND...

A process's peak starts at its parent's size, so the parent has to be this small program.
"""

import resource
import subprocess
import sys
from pathlib import Path

out, *command = sys.argv[1:]
subprocess.run(command, check=True)
units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
Path(out).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / units_per_megabyte))

"""How the command line's process is set up, stopped, and told what it lacks."""

import atexit
import ctypes
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
KILLED_BY_SIGNAL = 128  # plus its number, as shells report it
INTERRUPTED = KILLED_BY_SIGNAL + signal.SIGINT
EXTRAS = {
    **dict.fromkeys(("albumentations", "cv2", "dask", "distributed", "imagecorruptions", "mlxtend"), "pipeline"),
    **dict.fromkeys(("dvc", "pytorch_grad_cam", "segment_anything"), "pipeline"),
    **dict.fromkeys(("onnx", "onnxruntime", "onnxscript"), "export"),
    **dict.fromkeys(("fastapi", "fastapi_offline", "starlette", "uvicorn"), "serve"),
}


def tune() -> None:
    """Settings that a library must not impose on its caller, but a command may."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be valid text

    # By default each large tensor is mapped afresh, which costs a third of a training step on the CPU.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads this once, at import
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
        mallopt(M_ARENA_MAX, 1)  # so that what one thread has freed serves the others

    # Walking torch's and timm's objects again and again, as they are imported and at exit, takes two seconds.
    gc.set_threshold(2000, 10, 200)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which would print its uncollected objects as leaks
        gc.freeze()


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exit that unwinds, and so removes temporary folders."""

    def stop(number: int, _frame: object) -> NoReturn:
        raise SystemExit(KILLED_BY_SIGNAL + number)

    # A signal that is ignored, as under nohup, stays so.
    numbers = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    earlier = {number: signal.signal(number, stop) for number in numbers if signal.getsignal(number) == signal.SIG_DFL}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def explain_missing(error: ImportError) -> str:
    """The install line for a failed import. Any other is raised again."""
    if "cv2" in (error.path or ""):
        return (
            f"OpenCV's desktop build cannot load here ({error}). Run: pip uninstall -y opencv-python && "
            "pip install --force-reinstall --no-deps opencv-python-headless"
        )
    if extra := EXTRAS.get((error.name or "").partition(".")[0]):
        return f'This needs the extra `{extra}`. In coreshift\'s folder, run: pip install ".[{extra}]"'
    raise error

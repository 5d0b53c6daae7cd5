"""How the Hugging Face client behaves while it fetches pretrained weights."""

from collections.abc import Iterator
from contextlib import contextmanager

LONGEST_WAIT = 24 * 3600  # seconds. People set far more to mean "never", which overflows the socket's timer


@contextmanager
def hub_settings() -> Iterator[None]:
    """Ask the hub for files and nothing else. The caller's own timeouts and telemetry hold again afterwards."""
    from huggingface_hub import constants
    from huggingface_hub.utils import logging

    logging.set_verbosity(logging.ERROR)  # or the client advertises accounts and reports each retry
    settings = vars(constants)
    ours = {name: min(settings[name], LONGEST_WAIT) for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")}
    ours["HF_HUB_DISABLE_TELEMETRY"] = True
    theirs = {name: settings[name] for name in ours}
    settings.update(ours)
    try:
        yield
    finally:
        settings.update(theirs)

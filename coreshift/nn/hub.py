"""How the Hugging Face client behaves while it fetches pretrained weights."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

LONGEST_WAIT = 24 * 3600  # seconds. People set far more to mean "never", which overflows the socket's timer


@contextmanager
def hub_settings() -> Iterator[None]:
    """Ask the hub for files and nothing else. The caller's own settings hold again afterwards."""
    from huggingface_hub import constants

    # The client otherwise advertises accounts and reports each retry. Importing it sets this level anew.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    settings = vars(constants)
    ours = {name: min(settings[name], LONGEST_WAIT) for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")}
    ours["HF_HUB_DISABLE_TELEMETRY"] = True
    theirs = {name: settings[name] for name in ours}
    settings.update(ours)
    try:
        yield
    finally:
        settings.update(theirs)

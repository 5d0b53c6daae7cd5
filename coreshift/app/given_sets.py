"""Read the sets of images that `fit`, `adapt` and `update` are given, and refuse what cannot be learnt from."""

from collections.abc import Sequence

from coreshift.config.images import Preprocessing
from coreshift.errors import CoreshiftError, bullets
from coreshift.images.inputs import Named
from coreshift.trainer.embedding.given import GivenSet, read_set


def read_given(
    inputs: Sequence[Named], preprocessing: Preprocessing, skip_unusable: bool, warnings: list[str]
) -> GivenSet:
    """Decode a set. Unreadable images are an error, or with `skip_unusable` a line in `warnings`."""
    unreadable: list[str] = []
    given = read_set(inputs, preprocessing, unreadable)
    if unreadable and not (skip_unusable and given):
        raise CoreshiftError(
            f"{len(unreadable)} image(s) cannot be used. Repair or remove them, or leave them out with "
            f"--skip-unusable (skip_unusable=True in Python):{bullets(unreadable)}"
        )
    if unreadable:
        warnings.append(f"Skipped as unusable:{bullets(unreadable)}")
    return given


def refuse_contradictions(normal: GivenSet, novel: GivenSet) -> None:
    names = {image.pixels: image.named.name for image in normal.members}
    both = [f"{names[image.pixels]} and {image.named.name}" for image in novel.members if image.pixels in names]
    if both:
        raise CoreshiftError(f"The same image is given as normal and as novel. Keep one:{bullets(both)}")

"""`core`'s settings. A model saves them all, with the data's choices filled in."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from coreshift.config.images import DINOV2_SMALL, Backbone, LookingFor
from coreshift.config.schema import Settings, Side

Depth = Annotated[float, Field(gt=0, le=1)]  # a share of the transformer's blocks
Shrinkage = Annotated[float, Field(gt=0, le=1)]


class CoreTraining(Backbone):
    backbone: str = DINOV2_SMALL
    size: Side = 224  # `defects` raises it to the tiles' size, and cuts the views' and blemishes' budgets to match
    not_style: tuple[Literal["colour", "scale"], ...] = ()  # what must count as novel even for the whole image
    early_depth: Depth = 5 / 12  # with `middle_depth`, the blocks whose patches are scored
    middle_depth: Depth = 8 / 12
    object_focus: NonNegativeFloat = 4  # pooling weights a patch by its distance from the border, to this power
    colour_weight: NonNegativeFloat = 0.5  # of a patch's colour, beside its unit-length feature
    silhouette: bool | None = None  # also look at a small object's enlarged outline; None decides from the images
    silhouette_weight: PositiveFloat = 4
    view_budget: PositiveInt = 100  # restyled views in all, but one to `most_views` an image
    most_views: PositiveInt = 2  # of one image, and as many blemishes
    blemish_budget: PositiveInt = 64  # crafted blemishes in all, on average
    patch_budget: PositiveInt = 24_000  # patches kept of the images, and as many of their views


class HeadWeights(Settings):
    """None takes the weight for the kind of novelty that is looked for."""

    whole: NonNegativeFloat | None = None
    patch: NonNegativeFloat | None = None
    blemish: NonNegativeFloat | None = None


class CoreScoring(Settings):
    weights: HeadWeights = HeadWeights()
    knee: PositiveFloat | None = None  # deviations beyond which a distance counts for less; None goes by the kind
    neighbours: PositiveInt = 5
    patches: PositiveInt = 4  # the strangest patches of an image that make its patch scores
    style_shrinkage: Shrinkage = 0.4
    patch_shrinkage: Shrinkage = 0.02
    blemish_shrinkage: Shrinkage = 0.45
    site_share: Depth = 0.5  # of the patch statistics, after `adapt`


BY_KIND: dict[LookingFor, CoreScoring] = {
    "anything": CoreScoring(weights=HeadWeights(whole=1, patch=0.25, blemish=0.25), knee=3),
    "objects": CoreScoring(weights=HeadWeights(whole=1, patch=0, blemish=0), knee=10),
    "defects": CoreScoring(weights=HeadWeights(whole=0.25, patch=1, blemish=0), knee=10),
    "lesions": CoreScoring(weights=HeadWeights(whole=1, patch=0.25, blemish=0.75), knee=1),
}

"""Decide which image goes into which set of a pair, and in which style."""

from dataclasses import dataclass

from coreshift.config.datasets import FILE, Scenes
from coreshift.errors import CoreshiftError
from coreshift.pipeline.pairs import splits
from coreshift.pipeline.pairs.catalogue import Catalogue, Entry
from coreshift.pipeline.pairs.sources import Recipe
from coreshift.pipeline.workers.jobs import Workers

TRAINING_SETS = ("train", "calibration")


@dataclass(frozen=True, slots=True)
class Member:
    entry: Entry
    restyled: bool = False  # shown in the second style of a synthetic shift


@dataclass
class Plan:
    sets: dict[str, list[Member]]
    backgrounds: list[Entry]
    left_out: list[str]  # readable images that belong to no set, each with the cause
    catalogue: Catalogue


def make_plan(recipe: Recipe, workers: Workers) -> Plan:
    """Decode a pair's sources, group their copies, and divide them into sets."""
    pair, seed = recipe.pair, recipe.settings.seed
    catalogue = Catalogue(recipe.preprocessing, workers)
    entries = _decode_sources(recipe, catalogue)
    recipe.refuse(catalogue.unusable)
    if not any(e.source == "main" and not e.sample.novel and e.sample.side != "test" for e in entries):
        raise CoreshiftError(f"{FILE}: {recipe.name}.main: no normal image is left for training. Add some.")
    backgrounds = sorted((e for e in entries if e.source == "backgrounds"), key=lambda entry: entry.sha256)
    entries = catalogue.group([e for e in entries if e.source != "backgrounds"], pair.group_copies)

    train, standard = _split([e for e in entries if e.source in ("main", "novel")], recipe)
    site = [e for e in entries if e.source == "shifted"]
    mixed = _mixed_in(site, len(train), recipe)
    # A second site's copies of training images would be leaks, like any others.
    taken = {e.group for e in mixed} | ({e.group for e in train} if pair.group_copies else set())
    shifted = [e for e in site if e.sample.side != "train" and e.group not in taken]
    train += mixed

    held: set[str] = set()
    if pair.calibrate:
        held = splits.calibration_groups(train, recipe.settings.calibration, recipe.settings.min_calibration, seed)
    restyled = splits.first_groups(train, round(pair.mix_shifted * len(train)), seed, "mix") if pair.shift else set()
    swapped = bool(pair.shift and pair.swap)
    training = [Member(e, (e.group in restyled) != swapped) for e in train]
    sets = {
        "train": [member for member in training if member.entry.group not in held],
        "calibration": [member for member in training if member.entry.group in held],
        "standard": [Member(e, swapped) for e in standard],
        "shifted": [Member(e, not swapped) for e in standard] if pair.shift else [Member(e) for e in shifted],
    }
    normal = [member for member in sets["standard"] if not member.entry.sample.novel]
    for name in recipe.far_ood:
        sets[name] = normal + [Member(e) for e in entries if e.source == f"far:{name}"]
    for name, members in sets.items():
        if name not in TRAINING_SETS and members and all(member.entry.sample.novel for member in members):
            raise CoreshiftError(
                f"{FILE}: {recipe.name}: the test set `{name}` has no normal image that is apart from training. "
                "Add distinct normal images, or lower `train_share`."
            )
    if not standard and pair.train_share < 1 and not any(e.sample.side == "train" for e in train):
        raise CoreshiftError(
            f"{FILE}: {recipe.name}: nothing is left to test on, since all its images are copies of one another or of "
            "one patient. Add distinct images, or set `train_share: 1`."
        )
    used = {id(member.entry) for members in sets.values() for member in members}
    return Plan(sets, backgrounds, _explain_left_out([e for e in entries if id(e) not in used], train), catalogue)


def _decode_sources(recipe: Recipe, catalogue: Catalogue) -> list[Entry]:
    hashed = {}
    for role, listing in recipe.list_sources().items():
        catalogue.unusable += listing.unusable
        hashed[role] = catalogue.hash(role, listing.samples)
    # Which normal images train is known only once they are decoded, so all that may do so decide the value range.
    catalogue.measure([e for e in hashed["main"] if not e.sample.novel and e.sample.side != "test"])
    entries = []
    for role, (_, source) in recipe.sources.items():
        entries += catalogue.add(hashed[role], isinstance(source, Scenes) and source.strict)
    return entries


def _explain_left_out(entries: list[Entry], train: list[Entry]) -> list[str]:
    original = {entry.copies: entry.sample.path for entry in train}
    same_patient = {entry.group: entry.sample.path for entry in train}
    lines = []
    for entry in entries:
        if entry.sample.side == "train":
            cause = "it lies in a given training split, and is novel or of the second site"
        elif entry.copies in original:
            cause = f"it is a copy of the training image {original[entry.copies]}"
        else:
            cause = f"it shares a patient with the training image {same_patient[entry.group]}"
        lines.append(f"{entry.sample.path} ({'novel' if entry.sample.novel else 'normal'}): {cause}")
    return lines


def _split(entries: list[Entry], recipe: Recipe) -> tuple[list[Entry], list[Entry]]:
    normal = [e for e in entries if not e.sample.novel]
    if any(e.sample.side == "train" for e in normal):
        return [e for e in normal if e.sample.side == "train"], [e for e in entries if e.sample.side == "test"]
    pair = recipe.pair
    groups = splits.training_groups(normal, pair.train_share, pair.exact_split, recipe.settings.seed)
    # A novel image of a training patient can go to neither side.
    return [e for e in normal if e.group in groups], [e for e in entries if e.group not in groups]


def _mixed_in(site: list[Entry], train_count: int, recipe: Recipe) -> list[Entry]:
    """Normal images of the second site that make up `mix_shifted` of the training set."""
    share = recipe.pair.mix_shifted
    if not site or not share:
        return []
    normal = [e for e in site if not e.sample.novel and e.sample.side != "test"]
    count = round(train_count * share / (1 - share))
    groups = splits.first_groups(normal, count, recipe.settings.seed, "mix")
    mixed = [e for e in normal if e.group in groups]
    if len(mixed) < count / 2 or count > len(normal):
        raise CoreshiftError(
            f"{FILE}: {recipe.name}.mix_shifted: that takes {count} normal images of the second site, but whole "
            f"patients and groups of copies give {len(mixed)}. Change the share."
        )
    return mixed

"""The `pair` stage: write a pair's training store and its test store."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from coreshift.config.pipeline import ShiftSettings
from coreshift.errors import bullets
from coreshift.images import Pixels
from coreshift.pipeline.pairs.catalogue import Entry
from coreshift.pipeline.pairs.plan import TRAINING_SETS, Member, Plan, make_plan
from coreshift.pipeline.pairs.sources import Recipe
from coreshift.pipeline.shifts.restyle import Original, Restyle
from coreshift.pipeline.workers.jobs import Workers
from coreshift.storage.hashing import array_digest, digest, uniform
from coreshift.storage.layout import Layout
from coreshift.storage.store import Columns, Store, StoreWriter, write_store


def build_pair(recipe: Recipe, shift: ShiftSettings, layout: Layout, workers: Workers) -> str:
    """Write both stores, and return a description of their sets."""
    plan = make_plan(recipe, workers)
    skipped = list(plan.catalogue.unusable)
    masks = Store(layout.store("masks")) if recipe.pair.shift == "background" else None
    if masks:
        failed = masks.attributes["failed"]
        skipped += [f"{path}: {reason}" for path, reason in failed.items()]
        for members in plan.sets.values():
            members[:] = [m for m in members if not (m.restyled and m.entry.sample.path in failed)]
    writer = _SetWriter(recipe, shift, plan, masks, workers)

    # Two stores, so that the trainer never sees a test image and a new test set never retrains.
    preprocessing = {"preprocessing": plan.catalogue.job.preprocessing.model_dump()}
    with write_store(layout.store("train"), preprocessing) as store:
        for name in TRAINING_SETS:
            writer.write(store, name)
    summary = _summarise(plan, skipped)
    facts = {"summary": summary, "shift": recipe.pair.shift, "family": recipe.pair.family}
    with write_store(layout.store("test"), preprocessing | facts) as store:
        for name, members in plan.sets.items():
            if members and name not in TRAINING_SETS:
                writer.write(store, name)
    return _describe(recipe.name, summary)


class _SetWriter:
    """Gives each member of a set its final pixels, and writes them with their columns."""

    def __init__(self, recipe: Recipe, shift: ShiftSettings, plan: Plan, masks: Store | None, workers: Workers) -> None:
        self.recipe, self.shift, self.plan, self.workers = recipe, shift, plan, workers
        self.masks = masks["masks"] if masks else None
        self.mask_digest = masks.digest if masks else None
        self.mask_rows = {key: row for row, key in enumerate(self.masks.columns["sha256"])} if self.masks else {}

    def write(self, store: StoreWriter, name: str) -> None:
        members = self.plan.sets[name]
        tile_counts = [self.plan.catalogue.tile_counts[member.entry.sha256] for member in members]
        entries = [member.entry for member, count in zip(members, tile_counts, strict=True) for _ in range(count)]
        columns: Columns = {
            "tile": [tile for count in tile_counts for tile in range(count)],
            "path": [entry.sample.path for entry in entries],
            "sha256": [entry.sha256 for entry in entries],
            "novel": [entry.sample.novel for entry in entries],
            "category": [entry.sample.category for entry in entries],
            "copies": [entry.copies for entry in entries],
            "group": [entry.group for entry in entries],
            "pixels": [],
        }

        def rows() -> Iterator[Pixels]:
            own = [member for member in members if not member.entry.source.startswith("far:")]
            far = [member.entry for member in members[len(own) :]]
            for tiles in chain(self._styled(own), self.plan.catalogue.images(far)):
                columns["pixels"] += map(array_digest, tiles)
                yield from tiles

        size = self.plan.catalogue.job.preprocessing.size
        store.add(name, (len(entries), size, size, 3), rows(), columns)

    def _styled(self, members: Sequence[Member]) -> Iterator[Pixels]:
        pair, catalogue = self.recipe.pair, self.plan.catalogue
        if not pair.shift or (pair.shift != "diagvib" and not any(member.restyled for member in members)):
            return catalogue.images([member.entry for member in members])

        def fetch(rows: list[int]) -> list[Original]:
            batch = [members[row] for row in rows]
            images = catalogue.images([member.entry for member in batch])
            return [
                Original(image, m.entry.sha256, m.restyled, self._extra(m.entry) if m.restyled else None)
                for m, image in zip(batch, images, strict=True)
            ]

        context = (
            catalogue.job.identity,
            self.mask_digest,
            digest([e.sha256 for e in self.plan.backgrounds]),
        )
        hashes = [(context, member.entry.sha256, member.restyled) for member in members]
        job = Restyle(pair.shift, pair.severity, self.shift.colours, self.recipe.settings.seed)
        return (result["tiles"] for result in self.workers.map(job, hashes, fetch))

    def _extra(self, entry: Entry) -> Pixels | None:
        if self.masks:
            mask: Pixels = self.masks.take([self.mask_rows[entry.sha256]])[0]
            return mask
        if photographs := self.plan.backgrounds:
            draw = uniform(self.recipe.settings.seed, "background", entry.sha256)
            photograph: Pixels = next(self.plan.catalogue.images([photographs[int(draw * len(photographs))]]))[0]
            return photograph
        return None


def _summarise(plan: Plan, skipped: list[str]) -> dict[str, Any]:
    trained = {member.entry.copies for name in TRAINING_SETS for member in plan.sets[name]}
    sets = {}
    for name, members in plan.sets.items():
        if members:
            entries = [member.entry for member in members]
            novel = sum(entry.sample.novel for entry in entries)
            sets[name] = {
                "normal": len(entries) - novel,
                "novel": novel,
                "distinct": len({entry.copies for entry in entries}),
                "copies_in_training": 0 if name in TRAINING_SETS else sum(e.copies in trained for e in entries),
            }
    return {"sets": sets, "skipped": skipped, "left_out": plan.left_out}


def _describe(name: str, summary: dict[str, Any]) -> str:
    lines = []
    for part, counts in summary["sets"].items():
        line = "{0} {1}: {normal} normal, {novel} novel, {distinct} distinct".format(name, part, **counts)
        leaks = counts["copies_in_training"]
        lines.append(line + (f". LEAK: {leaks} of them have a copy in training" if leaks else ""))
    if summary["left_out"]:
        lines.append(f"{name}: {len(summary['left_out'])} image(s) are in no set:{bullets(summary['left_out'])}")
    if summary["skipped"]:
        lines.append(f"{name}: skipped as unusable:{bullets(summary['skipped'])}")
    return "\n".join(lines)

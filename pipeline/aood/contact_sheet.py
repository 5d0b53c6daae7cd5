"""One picture of what the pipeline did: image, saliency, chosen region, crafted twins."""

from pathlib import Path

from PIL import Image, ImageDraw

from coreshift.images.overlays import overlay
from coreshift.storage.store import RowSet

TILE, GAP, LABELS = 128, 4, 84
EXAMPLES, TWINS = 8, 2


def draw_contact_sheet(train: RowSet, saliency: RowSet, aood: RowSet, path: Path) -> None:
    rows = range(0, len(train), max(1, len(train) // EXAMPLES))[:EXAMPLES]
    titles = ["image", "saliency", "region", "twin", "another twin"][: 3 + min(TWINS, aood.shape[1])]
    sheet = Image.new("RGB", (LABELS + len(rows) * (TILE + GAP), len(titles) * (TILE + GAP) + GAP), "white")
    for line, title in enumerate(titles):
        ImageDraw.Draw(sheet).text((GAP, line * (TILE + GAP) + TILE // 2), title, "black", font_size=12)
    for column, row in enumerate(rows):
        image = Image.fromarray(train.take([row])[0])
        top, left, height, width = aood.columns["boxes"][row][0]
        region = image.copy()
        outline = max(1, image.width // 64)
        ImageDraw.Draw(region).rectangle((left, top, left + width - 1, top + height - 1), None, "red", outline)
        twins = map(Image.fromarray, aood.take([row])[0][:TWINS])
        for line, tile in enumerate([image, overlay(image, saliency.take([row])[0] / 255), region, *twins]):
            sheet.paste(tile.resize((TILE, TILE)), (LABELS + column * (TILE + GAP), GAP + line * (TILE + GAP)))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)

"""Calibration images wait in a temporary file, which changes no result."""

import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import fill, fill_shapes

from coreshift.app.cli import main
from coreshift.trainer.embedding import shelf
from coreshift.trainer.embedding.encode import Embedded


def test_a_shelf_lets_go_of_what_exceeds_its_memory_and_gives_it_back_whole(monkeypatch):
    def image(number):
        features = {"tiles": torch.full((1, 26), number / 3, dtype=torch.float16)}
        return Embedded(str(number), (4, 4), np.full((1, 4, 4, 3), number, np.uint8), features, copies=str(number % 8))

    monkeypatch.setattr(shelf, "IN_MEMORY_BYTES", 3 * 100)  # an image takes 100
    images = [image(number) for number in range(10)]
    watched = [(weakref.ref(each.tiles), weakref.ref(each.features["tiles"])) for each in images]
    held = shelf.Shelf.of(images)
    del images
    assert [sum(part() is not None for part in parts) for parts in watched] == [2] * 3 + [0] * 7

    for number, found in zip([9, 1, 4], held.at([9, 1, 4]), strict=True):
        expected = image(number)
        assert (found.name, found.size, found.copies) == (expected.name, expected.size, expected.copies)
        np.testing.assert_array_equal(found.tiles, expected.tiles, strict=True)
        torch.testing.assert_close(found.features, expected.features, rtol=0, atol=0)
    assert [each.name for each in held.distinct()] == list("89234567")


@pytest.mark.parametrize("detector", ["knn", "core", "cvt"])
def test_models_are_the_same_whether_their_images_wait_in_memory_or_on_disk(fit, here, monkeypatch, capsys, detector):
    fill_shapes("good", 45)
    fill_shapes("site", 25, start=100)
    fill("good/strays", 1)
    fill("site/strays", 1)

    def files_of(name):
        assert fit("good", f"{name}/fitted", f"--detector={detector}") == 0
        assert main(["adapt", f"{name}/fitted", "site", "--out", f"{name}/adapted"]) == 0
        assert main(["update", f"{name}/fitted", "--normal", "site", "--out", f"{name}/updated"]) == 0
        return {file.relative_to(name): file.read_bytes() for file in Path(name).glob("*/*")}

    in_memory = files_of("memory")
    if detector == "knn":  # under the other random networks, nothing scores far out
        assert "set aside:\n  - good/strays/000.png" in capsys.readouterr().out
    monkeypatch.setattr(shelf, "IN_MEMORY_BYTES", 0)
    assert [name for name, content in files_of("disk").items() if content != in_memory[name]] == []

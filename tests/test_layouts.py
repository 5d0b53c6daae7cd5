"""Each entry of datasets.yaml, on a miniature tree in its makers' layout."""

import gzip
import pickle
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.io
from pairs import DATASETS, build, counts, recipe
from pictures import fill, picture, save, write_dicom
from PIL import Image

from coreshift.config.datasets import FAR_OOD, load_pair
from coreshift.config.params import defaults
from coreshift.config.schema import read_yaml

RAW = Path("data/raw")


def table(path, header, rows, delimiter=","):
    (RAW / path).parent.mkdir(parents=True, exist_ok=True)
    (RAW / path).write_text("\n".join([*filter(None, [header]), *(delimiter.join(map(str, row)) for row in rows)]))


def novel_names(rows):
    return sorted(
        Path(path).stem for path, novel in zip(*map(rows.columns.get, ("path", "novel")), strict=True) if novel
    )


def test_every_entry_is_valid_and_both_industrial_sets_are_whole():
    pairs = [load_pair(name, DATASETS) for name in read_yaml(DATASETS) if name != FAR_OOD]
    kinds = [(pair.family, pair.shift) for pair in pairs if pair.family]
    assert [kinds.count(kind) for kind in sorted(set(kinds))] == [10, 5, 12]
    assert len({repr(pair.main) for pair in pairs if pair.family}) == 27


def test_wbc(params, workers):
    for number, header, labels in [(1, "class label", [1] * 10 + [2, 3, 4, 5]), (2, "class", [1, 2, 2, 5])]:
        table(f"wbc/Class Labels of Dataset {number}.csv", f"image ID,{header}", enumerate(labels, 1))
        for index in range(1, len(labels) + 1):
            for suffix in ("bmp", "png"):
                save(RAW / f"wbc/Dataset {number}/{index:03}.{suffix}")
    sets = build(params, workers, "wbc")
    assert counts(sets) == {"train": (7, 0), "standard": (3, 3), "shifted": (1, 2)}
    assert novel_names(sets["standard"]) == ["011", "012", "013"]
    assert all(path.endswith(".bmp") for rows in sets.values() for path in rows.columns["path"])


def test_brain(params, workers):
    for folder, count in [("no", 10), ("yes", 3), ("pred", 2), ("Br35H-Mask-RCNN/TRAIN", 2)]:
        fill(RAW / "br35h" / folder, count)
    table("brain_tumor/Brain Tumor.csv", "Image,Class,Mean", [(f"Image{i}", i % 2, 6.5) for i in (1, 2, 3, 10, 11)])
    for index in (1, 2, 3, 10, 11):
        save(RAW / f"brain_tumor/Brain Tumor/Brain Tumor/Image{index}.jpg")
    sets = build(params, workers, "brain_leaky")
    assert counts(sets) == {"train": (7, 0), "standard": (3, 3), "shifted": (2, 3)}
    assert novel_names(sets["shifted"]) == ["Image1", "Image11", "Image3"]


def test_mvtec_texture(params, workers):
    for folder, count in [
        ("train/good", 6),
        ("test/good", 2),
        ("test/cut", 2),
        ("test/hole", 1),
        ("ground_truth/cut", 2),
    ]:
        fill(RAW / "mvtec/carpet" / folder, count)
    save(RAW / "backgrounds/a.png", Image.new("RGB", (90, 70), (1, 2, 3)))
    sets = build(params, workers, "carpet")
    assert counts(sets) == {"train": (6, 0), "standard": (2, 3), "shifted": (2, 3)}
    plain, pasted = (sets[name].take(range(5)) for name in ("standard", "shifted"))
    assert (pasted[:, :3] == (1, 2, 3)).all()
    assert np.abs(pasted[0, 3:61, 3:61].astype(int) - cv2.resize(plain[0], (58, 58))).mean() < 2


def test_visa(params):
    rows = [
        (name, split, label, f"{name}/Data/Images/{label.title()}/{index:04}.JPG", "")
        for name in ("capsules", "candle")
        for index, (split, label) in enumerate([("train", "normal")] * 2 + [("test", "normal"), ("test", "anomaly")])
    ]
    table("visa/split_csv/1cls.csv", "object,split,label,image,mask", rows)
    for row in rows:
        save(RAW / "visa" / row[3])
    samples = recipe(params, "capsules").list_sources()["main"].samples
    assert [(s.side, s.novel) for s in samples] == [("train", False)] * 2 + [("test", False), ("test", True)]
    assert all("/capsules/" in sample.path for sample in samples)


def test_driving(params, workers):
    def scene(frame, labels, centre, palette=False):
        ids = np.full((300, 600), 7, np.uint8)
        ids[0, 0], ids[150, 300] = 24, centre  # a person outside the patch does not count
        image = Image.fromarray(ids)
        if palette:
            image.putpalette([0, 0, 142] * 256)
        save(RAW / frame, picture(list(frame.encode()), (600, 300)))
        save(RAW / labels, image)

    for split, centres in [("train", (7, 26, 0, 24)), ("val", (7, 4, 33)), ("test", (7,))]:
        for index, centre in enumerate(centres):
            stem = f"{split}/ulm/ulm_00000{index}_000019"
            scene(
                f"cityscapes/leftImg8bit/{stem}_leftImg8bit.png",
                f"cityscapes/gtFine/{stem}_gtFine_labelIds.png",
                centre,
            )
    for index, centre in enumerate((7, 20, 25)):
        scene(f"gta5/images/0000{index}.png", f"gta5/labels/0000{index}.png", centre, palette=True)
    sets = build(params, workers, "driving")
    assert counts(sets) == {"train": (3, 0), "standard": (2, 1), "shifted": (1, 2)}
    assert novel_names(sets["shifted"]) == ["00001", "00002"]
    strict = {"main": {"reader": "cityscapes", "root": "data/raw/cityscapes", "strict": True}, "crop": 256}
    assert counts(build(params, workers, strict)) == {"train": (2, 0), "standard": (1, 2)}


def test_camelyon17(params, workers):
    rows = [
        (2 * patient + tumor, f"{patient:03}", 4, 32 * tumor, 64, tumor, 0, patient % 5, 0)
        for patient in range(10)
        for tumor in (0, 1)
    ]
    table("camelyon17_v1.0/metadata.csv", ",patient,node,x_coord,y_coord,tumor,slide,center,split", rows)
    for _, patient, node, x, y, *_ in rows:
        name = f"patient_{patient}_node_{node}"
        save(RAW / f"camelyon17_v1.0/patches/{name}/patch_{name}_x_{x}_y_{y}.png")
    sets = build(params, workers, "camelyon17")
    patients = {name: {int(Path(p).parent.name[8:11]) for p in rows.columns["path"]} for name, rows in sets.items()}
    trained = patients["train"] | patients["calibration"]
    assert patients["shifted"] == {1, 2, 6, 7}
    assert sorted([*trained, *patients["standard"]]) == [0, 3, 4, 5, 8, 9]
    assert counts(sets) == {"train": (len(trained), 0), "standard": (6 - len(trained),) * 2, "shifted": (4, 4)}


def test_chest(params, workers):
    classes = ["Normal"] * 10 + ["Lung Opacity"] * 2 + ["No Lung Opacity / Not Normal"]
    rows = [(f"00{index}-ab", name) for index, name in enumerate(classes)]
    table("rsna/stage_2_detailed_class_info.csv", "patientId,class", [*rows, rows[10]])
    for index, (patient, _) in enumerate(rows):
        write_dicom(RAW / f"rsna/stage_2_train_images/{patient}.dcm", np.asarray(picture(index).convert("L")), 8)
    for folder in (
        "train/NORMAL",
        "val/NORMAL",
        "test/NORMAL",
        "test/PNEUMONIA",
        "chest_xray/test/NORMAL",
        "__MACOSX/NORMAL",
    ):
        save(RAW / f"chest_xray/{folder}/IM-0001-0001.jpeg")
    assert counts(build(params, workers, "chest")) == {"train": (7, 0), "standard": (3, 2), "shifted": (3, 1)}


def test_skin(params, workers):
    for number, part in enumerate(("Training", "Validation", "Test")):
        rows = [(f"ISIC_00{number}000{index}", float(index == 0), float(index > 0)) for index in range(3)]
        table(f"isic2018/ISIC2018_Task3_{part}_GroundTruth/ISIC2018_Task3_{part}_GroundTruth.csv", "image,MEL,NV", rows)
        for name, *_ in rows:
            save(RAW / f"isic2018/ISIC2018_Task3_{part}_Input/{name}.jpg")
    rows = [(f"PAT_{index}", name, f"PAT_{index}_1_1.png") for index, name in enumerate(("NEV", "BCC", "SEK"), 1)]
    table("pad-ufes-20/metadata.csv", "patient_id,diagnostic,img_id", rows)
    for part, (*_, name) in enumerate(rows, 1):
        save(RAW / f"pad-ufes-20/imgs_part_{part}/imgs_part_{part}/{name}")
    sets = build(params, workers, "skin")
    assert counts(sets) == {"train": (2, 0), "standard": (4, 2), "shifted": (1, 2)}
    assert novel_names(sets["standard"]) == ["ISIC_0010000", "ISIC_0020000"]


def test_fundus(params, workers):
    rows = [(f"00{index}e10", max(0, index - 9)) for index in range(12)]
    table("aptos2019/train.csv", "id_code,diagnosis", rows)
    for name, _ in rows:
        save(RAW / f"aptos2019/train_images/{name}.png")
    for part in ("train", "valid", "test"):
        rows = [(f"007-{part}-{grade}.jpg", grade) for grade in (0, 2, 4, 5)]
        table(f"DDR-dataset/DR_grading/{part}.txt", "", rows, " ")
        for name, _ in rows:
            save(RAW / f"DDR-dataset/DR_grading/{part}/{name}")
    assert counts(build(params, workers, "fundus")) == {"train": (7, 0), "standard": (3, 2), "shifted": (3, 6)}


def test_waterbirds(params, workers):
    groups = [(y, split, place) for y in (0, 1) for split in (0, 1, 2) for place in (0, 1)]
    rows = [(index, f"00{group[0]}.Bird/b{index}.jpg", *group, "/x.jpg") for index, group in enumerate(groups)]
    table("waterbirds_v1.0/metadata.csv", "img_id,img_filename,y,split,place,place_filename", rows)
    for row in rows:
        save(RAW / "waterbirds_v1.0" / row[1])
    sets = build(params, workers, "waterbirds")
    assert counts(sets) == {"train": (1, 0), "standard": (2, 2), "shifted": (2, 2)}
    assert (novel_names(sets["standard"]), novel_names(sets["shifted"])) == (["b10", "b8"], ["b11", "b9"])


def test_pacs(params, workers):
    for style in ("photo", "art_painting", "cartoon", "sketch"):
        for name in ("dog", "house", "horse"):
            fill(RAW / f"pacs/{style}/{name}", 2)
    assert counts(build(params, workers, "pacs_dog")) == {"train": (1, 0), "standard": (1, 4), "shifted": (6, 12)}


def test_fashion(params, workers):
    (RAW / "fashion-mnist").mkdir(parents=True)
    for prefix, labels in [("train", [4, 4, 4, 9, 0]), ("t10k", [4, 9, 9, 1])]:
        images = np.stack([picture([len(labels), i], (28, 28)).convert("L") for i in range(len(labels))])
        for name, data in [
            ("images-idx3", struct.pack(">4I", 0x803, *images.shape) + images.tobytes()),
            ("labels-idx1", struct.pack(">2I", 0x801, len(labels)) + bytes(labels)),
        ]:
            (RAW / f"fashion-mnist/{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(data))
    assert counts(build(params, workers, "fashion")) == {"train": (3, 0), "standard": (1, 2), "shifted": (1, 2)}


@pytest.fixture
def official_cifar_and_svhn(here, monkeypatch):
    # The miniatures cannot have the official checksums.
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    monkeypatch.setattr("torchvision.datasets.svhn.check_integrity", lambda *_: True)

    def images(name):
        return np.stack([picture([*name.encode(), index], (32, 32)) for index in range(2)])

    def dump(path, data):
        (RAW / path).parent.mkdir(parents=True, exist_ok=True)
        (RAW / path).write_bytes(pickle.dumps(data))

    for folder, key, names, meta in [
        (
            "cifar10/cifar-10-batches-py",
            "label",
            [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"],
            "batches.meta",
        ),
        ("cifar100/cifar-100-python", "fine_label", ["train", "test"], "meta"),
    ]:
        dump(f"{folder}/{meta}", {f"{key}_names": ["a", "b"]})
        for name in names:
            dump(f"{folder}/{name}", {"data": images(name).transpose(0, 3, 1, 2).reshape(2, -1), f"{key}s": [0, 1]})
    (RAW / "svhn").mkdir()
    for name in ("train_32x32.mat", "test_32x32.mat"):
        scipy.io.savemat(RAW / "svhn" / name, {"X": images(name).transpose(1, 2, 3, 0), "y": [[10], [1]]})
    return images


def test_cifar_with_far_ood_sets(tiny, workers, official_cifar_and_svhn):
    fill(RAW / "dtd/dtd/images/banded", 3)
    params = defaults(tiny | {"pair.far_ood": ["svhn", "dtd", "noise"]})
    sets = build(params, workers, "cifar10")
    assert counts(sets) == {"train": (10, 0), "standard": (2, 2), "svhn": (2, 2), "dtd": (2, 3), "noise": (2, 500)}
    for name, file in [("standard", "test"), ("svhn", "test_32x32.mat")]:
        novel = sets[name].take(np.flatnonzero(sets[name].columns["novel"]))
        assert sorted(map(bytes, novel)) == sorted(map(bytes, official_cifar_and_svhn(file)))
    assert counts(build(params, workers, "cifar100"))["train"] == (2, 0)


def test_cifar_as_class_folders(params, workers):
    for name in ("cifar10", "cifar100"):
        for side, count in [("train", 3), ("test", 1)]:
            for category in ("a", "b"):
                fill(RAW / f"{name}/{side}/{category}", count)
    sets = build(params, workers, "cifar100")
    assert counts(sets) == {"train": (6, 0), "standard": (2, 2)}
    assert set(sets["standard"].columns["category"]) == {"a", "b"}

"""anomalib's detectors at their defaults, without its visualiser and thresholds.

fit NAME FOLDER DEVICE MODEL.pt
predict NAME FOLDER DEVICE MODEL.pt OUT.csv
export NAME FOLDER DEVICE MODEL.pt OUT.onnx
sample NAME FOLDER DEVICE      fit on normal/ and score images/ into NAME.csv

NAME may end in @SIDE, for another resolution.
"""

import csv
import multiprocessing
import sys
from pathlib import Path
from typing import Any

import onnx
import torch
from anomalib.data import Folder, PredictDataset
from anomalib.engine import Engine
from anomalib.models import AnomalyDINO, Patchcore
from torch.utils.data import DataLoader

multiprocessing.set_start_method("fork")  # or each of its loader's workers would import everything again
action, name, folder, device, *files = sys.argv[1:]
detector, _, side = name.partition("@")
USUAL_SIDES = {"PatchCore": 256, "AnomalyDINO": 252}


def new_model() -> Any:
    torch.manual_seed(0)
    kind = {"PatchCore": Patchcore, "AnomalyDINO": AnomalyDINO}[detector]
    resizing = kind.configure_pre_processor((int(side), int(side))) if side else True
    return kind(pre_processor=resizing, post_processor=False, evaluator=False, visualizer=False)


def new_engine() -> Any:
    quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": "runs/peer"}
    return Engine(accelerator=device, devices=1, limit_val_batches=0, **quiet)


def fit(normal: Path) -> Any:
    model = new_model()
    new_engine().fit(model, datamodule=Folder("images", normal, test_split_mode="none", val_split_mode="none"))
    return model


def load(file: str) -> Any:
    model = new_model()
    model.load_state_dict(torch.load(file))
    return model


def predict(model: Any, unseen: Path, out: Path) -> None:
    images = PredictDataset(unseen)
    batches = new_engine().predict(model, dataloaders=DataLoader(images, 8, collate_fn=images.collate_fn))
    rows = [row for batch in batches for row in zip(batch.image_path, batch.pred_score.flatten().tolist(), strict=True)]
    with out.open("w", newline="") as table:
        csv.writer(table).writerows([("path", "score"), *rows])


if action == "fit":
    torch.save(fit(Path(folder)).state_dict(), files[0])
elif action == "predict":
    predict(load(files[0]), Path(folder), Path(files[1]))
elif action == "export":
    exported = load(files[0]).eval().to_onnx("runs/peer", input_size=(USUAL_SIDES[detector],) * 2)
    onnx.save(onnx.load(exported), files[1])  # with its weights in the one file
else:
    predict(fit(Path(folder, "normal")), Path(folder, "images"), Path(folder, f"{name}.csv"))

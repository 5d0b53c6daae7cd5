"""anomalib's detectors, without its visualiser and thresholds: fit|predict NAME MODEL.pt FOLDER DEVICE [OUT.csv]"""

import csv
import sys
from pathlib import Path

import torch
from anomalib.data import Folder, PredictDataset
from anomalib.engine import Engine
from anomalib.models import AnomalyDINO, Patchcore
from torch.utils.data import DataLoader

action, name, file, folder, device, *out = sys.argv[1:]
kind, options = {
    "PatchCore": (Patchcore, {}),
    "PatchCore, 1% coreset": (Patchcore, {"coreset_sampling_ratio": 0.01}),
    "AnomalyDINO": (AnomalyDINO, {}),
}[name]
torch.manual_seed(0)
model = kind(**options, post_processor=False, evaluator=False, visualizer=False)
quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": "runs/peer"}
engine = Engine(accelerator=device, devices=1, limit_val_batches=0, **quiet)
if action == "fit":
    engine.fit(model, datamodule=Folder("images", folder, test_split_mode="none", val_split_mode="none"))
    torch.save(model.state_dict(), file)
else:
    model.load_state_dict(torch.load(file))
    images = PredictDataset(folder)
    batches = engine.predict(model, dataloaders=DataLoader(images, 8, collate_fn=images.collate_fn))
    rows = [row for batch in batches for row in zip(batch.image_path, batch.pred_score.flatten().tolist(), strict=True)]
    with Path(out[0]).open("w", newline="") as table:
        csv.writer(table).writerows([("path", "score"), *rows])

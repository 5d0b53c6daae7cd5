"""The median seconds from a file to its score, through an exported model: onnxruntime|OpenVINO MODEL.onnx FOLDER OUT"""

import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import openvino
from PIL import Image

runtime, file, folder, out = sys.argv[1:]
if runtime == "OpenVINO":
    score = openvino.Core().compile_model(file, "CPU")
    side = score.input().partial_shape[-1].get_length()
else:
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(file)
    (given,) = session.get_inputs()
    score, side = lambda pixels: session.run(None, {given.name: pixels}), given.shape[-1]

seconds = []
for path in Path(folder).iterdir():
    began = time.perf_counter()
    image = Image.open(path).convert("RGB").resize((side, side))
    score(np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255)
    seconds.append(time.perf_counter() - began)
Path(out).write_text(str(median(seconds)))

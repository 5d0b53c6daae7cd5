# code -> link -> segment -> pair -> saliency -> aood -> train -> embed -> score -> report
#
# Each stage lists the settings, the data and the source folders that it reads. The `code` stage links the source
# into .code/, so that editing or upgrading it reruns what it affects.
stages:
  code:
    desc: Link the installed source and the chosen detectors, and say whether any of them needs twins.
    cmd: coreshift stage code
    params: [detectors, aood]
    outs: [.code: {cache: false}]

  link:
    desc: Check the pair's folders, and link them into slots that the next stages can depend on.
    matrix: &pairs {pair: "${pairs}"}
    cmd: coreshift stage link ${item.pair}
    params: [pair, aood.folder, datasets.yaml: ["${item.pair}", far_ood]]
    deps: [.code/shared/config, .code/shared/images, .code/shared/storage,
           .code/pipeline/stages.py, .code/pipeline/workers, .code/pipeline/readers, .code/pipeline/pairs]
    outs: ["data/links/${item.pair}": {cache: false}]

  segment:
    desc: SAM object masks; empty unless the pair swaps backgrounds.
    matrix: *pairs
    cmd: coreshift stage segment ${item.pair}
    params: [pair, segment, datasets.yaml: ["${item.pair}", far_ood]]
    deps: ["data/links/${item.pair}/0", "data/links/${item.pair}/1", "data/links/${item.pair}/2",
           "data/links/${item.pair}/3", "data/links/${item.pair}/4", "data/links/${item.pair}/5",
           "data/links/${item.pair}/6", "data/links/${item.pair}/7", weights/pipeline,
           .code/shared/config, .code/shared/images, .code/shared/storage, .code/shared/nn,
           .code/pipeline/stages.py, .code/pipeline/workers, .code/pipeline/readers, .code/pipeline/pairs,
           .code/pipeline/shifts]
    outs: ["data/stores/${item.pair}/masks.zarr"]

  pair:
    desc: Decode, group copies, split and shift.
    matrix: *pairs
    cmd: coreshift stage pair ${item.pair}
    params: [pair, shift, datasets.yaml: ["${item.pair}", far_ood]]
    deps: ["data/links/${item.pair}/0", "data/links/${item.pair}/1", "data/links/${item.pair}/2",
           "data/links/${item.pair}/3", "data/links/${item.pair}/4", "data/links/${item.pair}/5",
           "data/links/${item.pair}/6", "data/links/${item.pair}/7", "data/stores/${item.pair}/masks.zarr",
           .code/shared/config, .code/shared/images, .code/shared/storage,
           .code/pipeline/stages.py, .code/pipeline/workers, .code/pipeline/readers, .code/pipeline/pairs,
           .code/pipeline/shifts]
    outs: ["data/stores/${item.pair}/train.zarr", "data/stores/${item.pair}/test.zarr"]

  saliency:
    desc: Style-agnostic Grad-CAM maps of the training images; empty unless twins are wanted.
    matrix: *pairs
    cmd: coreshift stage saliency ${item.pair}
    params: [saliency]
    deps: ["data/stores/${item.pair}/train.zarr", weights/pipeline, .code/twins,
           .code/shared/config, .code/shared/images, .code/shared/storage, .code/shared/nn,
           .code/pipeline/stages.py, .code/pipeline/workers, .code/pipeline/aood]
    outs: ["data/stores/${item.pair}/saliency.zarr"]

  aood:
    desc: Crafted A-OOD twins and their contact sheet; empty unless twins are wanted.
    matrix: *pairs
    cmd: coreshift stage aood ${item.pair}
    params: [aood]
    deps: ["data/stores/${item.pair}/train.zarr", "data/stores/${item.pair}/saliency.zarr",
           "data/links/${item.pair}/aood", .code/twins,
           .code/shared/config, .code/shared/images, .code/shared/storage,
           .code/pipeline/stages.py, .code/pipeline/workers, .code/pipeline/readers, .code/pipeline/pairs,
           .code/pipeline/shifts, .code/pipeline/aood]
    outs: ["data/stores/${item.pair}/aood.zarr", "results/pairs/${item.pair}/contact_sheet.png"]

  train:
    desc: An encoder's weights.
    matrix: &runs {pair: "${pairs}", detector: "${detectors}", seed: "${seeds}"}
    cmd: coreshift stage train ${item.pair} ${item.detector} ${item.seed}
    params: [train.precision, "train.${item.detector}"]
    deps: ["data/stores/${item.pair}/train.zarr", "data/stores/${item.pair}/aood.zarr", weights/trainer,
           ".code/detectors/${item.detector}", .code/trainer/detectors/base,
           .code/shared/config, .code/shared/images, .code/shared/storage, .code/shared/nn,
           .code/trainer/stages.py, .code/trainer/runs.py, .code/trainer/training]
    outs: ["runs/${item.pair}/${item.detector}-${item.seed}/encoder.safetensors"]
    plots: ["results/pairs/${item.pair}/${item.detector}-${item.seed}/loss.csv": {x: epoch, y: loss}]

  embed:
    desc: The encoder's features for every set.
    matrix: *runs
    cmd: coreshift stage embed ${item.pair} ${item.detector} ${item.seed}
    params: [train.precision, "train.${item.detector}"]
    deps: ["data/stores/${item.pair}/train.zarr", "data/stores/${item.pair}/test.zarr",
           "runs/${item.pair}/${item.detector}-${item.seed}/encoder.safetensors",
           ".code/detectors/${item.detector}", .code/trainer/detectors/base,
           .code/shared/config, .code/shared/images, .code/shared/storage, .code/shared/nn,
           .code/trainer/stages.py, .code/trainer/runs.py, .code/trainer/embedding]
    outs: ["runs/${item.pair}/${item.detector}-${item.seed}/features"]

  score:
    desc: A calibrated model, and its score for every test image.
    matrix: *runs
    cmd: coreshift stage score ${item.pair} ${item.detector} ${item.seed}
    params: [train.precision, "train.${item.detector}", score.false_alarm_rate, score.adapt_images,
             "score.${item.detector}"]
    deps: ["data/stores/${item.pair}/train.zarr", "data/stores/${item.pair}/test.zarr",
           "runs/${item.pair}/${item.detector}-${item.seed}/encoder.safetensors",
           "runs/${item.pair}/${item.detector}-${item.seed}/features",
           ".code/detectors/${item.detector}", .code/trainer/detectors/base,
           .code/shared/config, .code/shared/images, .code/shared/storage, .code/shared/nn,
           .code/trainer/stages.py, .code/trainer/runs.py, .code/trainer/embedding,
           .code/trainer/model.py, .code/trainer/memory.py,
           .code/trainer/calibration, .code/trainer/fitting, .code/trainer/inference, .code/trainer/evaluation]
    outs:
      - models/${item.pair}/${item.detector}-${item.seed}
      - results/pairs/${item.pair}/${item.detector}-${item.seed}/scores.csv
      - results/pairs/${item.pair}/${item.detector}-${item.seed}/run.json
    plots: ["results/pairs/${item.pair}/${item.detector}-${item.seed}/roc.csv": {x: fpr, y: tpr, template: scatter}]

  report:
    desc: Metrics with bootstrap intervals, and the report page.
    cmd: coreshift stage report
    params: [pairs, detectors, seeds, report]
    deps: [results/pairs, scores, .code/shared/config, .code/shared/storage,
           .code/trainer/stages.py, .code/trainer/evaluation, .code/trainer/report]
    outs: [results/report.html, results/metrics.json]
    metrics: [results/auroc.json]

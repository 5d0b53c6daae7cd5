# link -> segment -> pair -> saliency -> aood -> train -> embed -> score -> report
#
# Each stage lists the data, the settings and every source file that it reads; tests/test_stages.py holds
# the lists to the code.
vars: [code.yaml]

stages:
  link:
    desc: Check the pair's folders, and link them into slots that the next stages can depend on.
    matrix: &pairs
      pair: ${pairs}
    cmd: coreshift stage link ${item.pair}
    params:
      - pair
      - aood.folder
      - datasets.yaml: ["${item.pair}", far_ood]
    deps:
      - ${code.pipeline}/cluster.py
      - ${code.pipeline}/links.py
      - ${code.pipeline}/readers
      - ${code.pipeline}/samples.py
      - ${code.pipeline}/sources.py
      - ${code.pipeline}/stages.py
      - ${code.pipeline}/workers.py
      - ${code.shared}/atomic.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/datasets.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/pipeline.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/errors.py
      - ${code.shared}/files.py
      - ${code.shared}/hashing.py
      - ${code.shared}/images.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
    outs:
      - data/links/${item.pair}: {cache: false}

  segment:
    desc: SAM object masks; empty unless the pair swaps backgrounds.
    matrix: *pairs
    cmd: coreshift stage segment ${item.pair}
    params:
      - pair
      - segment
      - datasets.yaml: ["${item.pair}", far_ood]
    deps:
      - data/links/${item.pair}/0
      - data/links/${item.pair}/1
      - data/links/${item.pair}/2
      - data/links/${item.pair}/3
      - data/links/${item.pair}/4
      - data/links/${item.pair}/5
      - weights/pipeline
      - ${code.pipeline}/catalogue.py
      - ${code.pipeline}/cluster.py
      - ${code.pipeline}/networks.py
      - ${code.pipeline}/plan.py
      - ${code.pipeline}/readers
      - ${code.pipeline}/sam.py
      - ${code.pipeline}/samples.py
      - ${code.pipeline}/segment.py
      - ${code.pipeline}/sources.py
      - ${code.pipeline}/splits.py
      - ${code.pipeline}/stages.py
      - ${code.pipeline}/workers.py
      - ${code.shared}/atomic.py
      - ${code.shared}/backbones.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/datasets.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/pipeline.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/copies.py
      - ${code.shared}/devices.py
      - ${code.shared}/errors.py
      - ${code.shared}/files.py
      - ${code.shared}/hashing.py
      - ${code.shared}/images.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
    outs:
      - data/stores/${item.pair}/masks.zarr

  pair:
    desc: Decode, group copies, split and shift.
    matrix: *pairs
    cmd: coreshift stage pair ${item.pair}
    params:
      - pair
      - shift
      - datasets.yaml: ["${item.pair}", far_ood]
    deps:
      - data/links/${item.pair}/0
      - data/links/${item.pair}/1
      - data/links/${item.pair}/2
      - data/links/${item.pair}/3
      - data/links/${item.pair}/4
      - data/links/${item.pair}/5
      - data/stores/${item.pair}/masks.zarr
      - ${code.pipeline}/catalogue.py
      - ${code.pipeline}/cluster.py
      - ${code.pipeline}/corruptions.py
      - ${code.pipeline}/diagvib.py
      - ${code.pipeline}/pair.py
      - ${code.pipeline}/plan.py
      - ${code.pipeline}/readers
      - ${code.pipeline}/samples.py
      - ${code.pipeline}/shifts.py
      - ${code.pipeline}/sources.py
      - ${code.pipeline}/splits.py
      - ${code.pipeline}/stages.py
      - ${code.pipeline}/workers.py
      - ${code.shared}/atomic.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/datasets.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/pipeline.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/copies.py
      - ${code.shared}/errors.py
      - ${code.shared}/files.py
      - ${code.shared}/hashing.py
      - ${code.shared}/images.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
    outs:
      - data/stores/${item.pair}/train.zarr
      - data/stores/${item.pair}/test.zarr

  saliency:
    desc: Style-agnostic Grad-CAM maps of the training images.
    matrix: *pairs
    cmd: coreshift stage saliency ${item.pair}
    params: [saliency]
    deps:
      - data/stores/${item.pair}/train.zarr
      - weights/pipeline
      - ${code.pipeline}/cluster.py
      - ${code.pipeline}/networks.py
      - ${code.pipeline}/saliency.py
      - ${code.pipeline}/stages.py
      - ${code.pipeline}/workers.py
      - ${code.shared}/atomic.py
      - ${code.shared}/backbones.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/pipeline.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/devices.py
      - ${code.shared}/errors.py
      - ${code.shared}/hashing.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
      - ${code.shared}/views.py
    outs:
      - data/stores/${item.pair}/saliency.zarr

  aood:
    desc: Crafted A-OOD twins, and the contact sheet.
    matrix: *pairs
    cmd: coreshift stage aood ${item.pair}
    params: [aood]
    deps:
      - data/stores/${item.pair}/train.zarr
      - data/stores/${item.pair}/saliency.zarr
      - data/links/${item.pair}/aood
      - ${code.pipeline}/aood.py
      - ${code.pipeline}/catalogue.py
      - ${code.pipeline}/cluster.py
      - ${code.pipeline}/contact_sheet.py
      - ${code.pipeline}/corruptions.py
      - ${code.pipeline}/crafting.py
      - ${code.pipeline}/readers
      - ${code.pipeline}/samples.py
      - ${code.pipeline}/sources.py
      - ${code.pipeline}/stages.py
      - ${code.pipeline}/workers.py
      - ${code.shared}/atomic.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/datasets.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/pipeline.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/copies.py
      - ${code.shared}/errors.py
      - ${code.shared}/files.py
      - ${code.shared}/hashing.py
      - ${code.shared}/images.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/overlays.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
    outs:
      - data/stores/${item.pair}/aood.zarr
      - results/pairs/${item.pair}/contact_sheet.png

  train:
    desc: An encoder's weights.
    matrix: &runs
      pair: ${pairs}
      detector: ${detectors}
      seed: ${seeds}
    cmd: coreshift stage train ${item.pair} ${item.detector} ${item.seed}
    params: [train.precision, "train.${item.detector}"]
    deps:
      - data/stores/${item.pair}/train.zarr
      - data/stores/${item.pair}/aood.zarr
      - weights/trainer
      - ${code.shared}/atomic.py
      - ${code.shared}/backbones.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/config/trainer.py
      - ${code.shared}/devices.py
      - ${code.shared}/errors.py
      - ${code.shared}/hashing.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
      - ${code.shared}/views.py
      - ${code.trainer}/batches.py
      - ${code.trainer}/detectors
      - ${code.trainer}/files.py
      - ${code.trainer}/loop.py
      - ${code.trainer}/ranks.py
      - ${code.trainer}/runs.py
      - ${code.trainer}/stages.py
      - ${code.trainer}/training.py
    outs:
      - runs/${item.pair}/${item.detector}-${item.seed}/encoder.safetensors
    plots:
      - results/pairs/${item.pair}/${item.detector}-${item.seed}/loss.csv: {x: epoch, y: loss}

  embed:
    desc: The encoder's features for every set.
    matrix: *runs
    cmd: coreshift stage embed ${item.pair} ${item.detector} ${item.seed}
    params: [train.precision, "train.${item.detector}"]
    deps:
      - data/stores/${item.pair}/train.zarr
      - data/stores/${item.pair}/test.zarr
      - runs/${item.pair}/${item.detector}-${item.seed}/encoder.safetensors
      - ${code.shared}/atomic.py
      - ${code.shared}/backbones.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/config/trainer.py
      - ${code.shared}/devices.py
      - ${code.shared}/errors.py
      - ${code.shared}/hashing.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
      - ${code.shared}/views.py
      - ${code.trainer}/calibration.py
      - ${code.trainer}/detectors
      - ${code.trainer}/embedding.py
      - ${code.trainer}/files.py
      - ${code.trainer}/ranks.py
      - ${code.trainer}/runs.py
      - ${code.trainer}/stages.py
    outs:
      - runs/${item.pair}/${item.detector}-${item.seed}/features

  score:
    desc: A calibrated model, and its score for every test image.
    matrix: *runs
    cmd: coreshift stage score ${item.pair} ${item.detector} ${item.seed}
    params:
      - train.precision
      - train.${item.detector}
      - score.false_alarm_rate
      - score.adapt_images
      - score.${item.detector}
    deps:
      - data/stores/${item.pair}/train.zarr
      - data/stores/${item.pair}/test.zarr
      - runs/${item.pair}/${item.detector}-${item.seed}/encoder.safetensors
      - runs/${item.pair}/${item.detector}-${item.seed}/features
      - ${code.shared}/atomic.py
      - ${code.shared}/backbones.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/config/trainer.py
      - ${code.shared}/devices.py
      - ${code.shared}/errors.py
      - ${code.shared}/files.py
      - ${code.shared}/hashing.py
      - ${code.shared}/images.py
      - ${code.shared}/layout.py
      - ${code.shared}/manifest.py
      - ${code.shared}/overlays.py
      - ${code.shared}/progress.py
      - ${code.shared}/store.py
      - ${code.shared}/views.py
      - ${code.trainer}/calibration.py
      - ${code.trainer}/detectors
      - ${code.trainer}/embedding.py
      - ${code.trainer}/evaluation.py
      - ${code.trainer}/files.py
      - ${code.trainer}/heatmaps.py
      - ${code.trainer}/metrics.py
      - ${code.trainer}/model.py
      - ${code.trainer}/ranks.py
      - ${code.trainer}/runs.py
      - ${code.trainer}/scoring.py
      - ${code.trainer}/stages.py
    outs:
      - models/${item.pair}/${item.detector}-${item.seed}
      - results/pairs/${item.pair}/${item.detector}-${item.seed}/scores.csv
      - results/pairs/${item.pair}/${item.detector}-${item.seed}/run.json
    plots:
      - results/pairs/${item.pair}/${item.detector}-${item.seed}/roc.csv: {x: fpr, y: tpr, template: scatter}

  report:
    desc: Metrics with bootstrap intervals, and the report page.
    cmd: coreshift stage report
    params: [pairs, detectors, seeds, report]
    deps:
      - results/pairs
      - ${code.shared}/atomic.py
      - ${code.shared}/config/compute.py
      - ${code.shared}/config/images.py
      - ${code.shared}/config/schema.py
      - ${code.shared}/config/trainer.py
      - ${code.shared}/devices.py
      - ${code.shared}/errors.py
      - ${code.shared}/layout.py
      - ${code.shared}/summary.py
      - ${code.trainer}/figures.py
      - ${code.trainer}/metrics.py
      - ${code.trainer}/published.yaml
      - ${code.trainer}/report.html
      - ${code.trainer}/report.py
      - ${code.trainer}/results.py
      - ${code.trainer}/runs.py
      - ${code.trainer}/stages.py
    outs:
      - results/report.html
    metrics:
      - results/metrics.json

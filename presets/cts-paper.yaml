# CTS as in section 6 of its paper.
detectors: [cts]
seeds: [0, 1, 2, 3, 4]
aood:
  variants: 8
  transforms: [rotation, elastic, grid_distortion, shuffle, zoom, cutout, pixelate, spatter]
train:
  cts:
    backbone: resnet18.tv_in1k
    size: 224
    epochs: 200
    max_steps: null
    batch: 128
    learning_rate: 1.0e-4
    weight_decay: 1.0e-5
    student: pretrained
    head_scale: 1.0
    loss: ocl
    views: {brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2, flip: 0.5}
score:
  cts: {whitened_share: 0}

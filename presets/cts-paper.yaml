# CTS as in section 6 of its paper.
detectors: [cts]
seeds: [0, 1, 2, 3, 4]
train:
  cts: {backbone: resnet18.tv_in1k, size: 224, epochs: 200, max_steps: null, batch: 128,
        learning_rate: 1.0e-4, weight_decay: 1.0e-5, student: pretrained, loss: ocl}

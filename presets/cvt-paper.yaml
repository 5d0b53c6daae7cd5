# CVT as in section 4 of its paper, which trains on the whole training split.
pairs: [cifar10, cifar100]
detectors: [cvt]
seeds: [0, 1, 2, 3, 4]
pair: {calibration: 0, min_calibration: 0, far_ood: [svhn, dtd]}
train:
  cvt: {backbone: vit_base_patch16_224.augreg_in21k_ft_in1k, size: 224, epochs: 20, max_steps: null, batch: 64,
        learning_rate: 1.0e-6, weight_decay: 0.1, temperature: 0.5, queue: 4096, hidden: 4096, width: null}
score:
  cvt: {features: ensemble, clusters: 1}

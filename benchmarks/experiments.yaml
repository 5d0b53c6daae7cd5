# What benchmarks/accuracy.py runs. `params` are changes to the defaults.
tables:
  pairs: &both {Standard: standard.auroc, Shifted: shifted.auroc}
  leak: *both
  setups: *both
  cifar: {Other CIFAR: standard.auroc, DTD: dtd.auroc, Linear probe: standard.linear_probe}

experiments:
  frozen:
    tables: [pairs]
    params: {pairs: &six [wbc, brain, digits, bottle, pacs_dog, pacs_house], detectors: [knn, mahalanobis]}
  cvt-short:
    tables: [pairs]
    label: "{}, short"
    params: {pairs: *six, detectors: [cvt], train.cvt: {size: 96, max_steps: 15}}
  cts:
    tables: [pairs]
    params: {pairs: [wbc, brain, digits], detectors: [cts]}
  cts-short:
    tables: [pairs]
    label: "{}, short"
    params: {pairs: [bottle, pacs_dog, pacs_house], detectors: [cts], train.cts: &short {size: 64, max_steps: 40}}
  cts-paper:
    tables: [pairs]
    label: "{}, the paper's settings"
    preset: cts-paper
    params: {pairs: [wbc], seeds: [0]}

  leak:
    tables: [leak]
    params: {pairs: [brain, brain_leaky], detectors: [knn]}

  setup-a:
    tables: [setups]
    label: "A: no twins, no head"
    params: &setup {pairs: [digits], detectors: [cts], train.cts.max_steps: 40, train.cts.loss: ts, train.cts.head: none}
  setup-b:
    tables: [setups]
    label: "B: no head"
    params: {<<: *setup, train.cts.loss: ocl}
  setup-c:
    tables: [setups]
    label: "C: plain loss"
    params: {<<: *setup, train.cts.head: unit}
  setup-d:
    tables: [setups]
    label: "D: random region"
    params: {<<: *setup, train.cts.loss: ocl, train.cts.head: unit, aood.method: random}
  setup-e:
    tables: [setups]
    label: "E: in full"
    params: {<<: *setup, train.cts.loss: ocl, train.cts.head: unit}

  cifar-cvt:
    tables: [cifar]
    params: &cifar
      pairs: [cifar10, cifar100]
      detectors: [cvt]
      pair.far_ood: [dtd]
      saliency.size: 32
      aood.variants: 1
  cifar-frozen:
    tables: [cifar]
    label: "{} on CVT's encoder, frozen"
    params:
      <<: *cifar
      detectors: [knn, mahalanobis]
      train.knn: &encoder {backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k, size: 128}
      train.mahalanobis: *encoder
  cifar-short:
    tables: [cifar]
    label: "{}, short"
    params:
      <<: *cifar
      detectors: [cts]
      train.cts: *short
  cifar-dino:
    tables: [cifar]
    label: "{} on DINOv2-B"
    params:
      pairs: [cifar10, cifar100]
      detectors: [knn, mahalanobis]
      train.knn: &dino {backbone: vit_base_patch14_dinov2.lvd142m}
      train.mahalanobis: *dino

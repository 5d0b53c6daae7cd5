# What benchmarks/accuracy.py runs. `params` are changes to the defaults, or to the preset.
tables:
  pairs: &both {Standard: standard.auroc, Shifted: shifted.auroc}
  setups: *both
  cifar: {Other CIFAR: standard.auroc, Linear probe: standard.linear_probe}
  far: {SVHN: svhn.auroc, DTD: dtd.auroc}

experiments:
  cts:
    tables: [pairs]
    params: &cts {pairs: [wbc, digits, brain, bottle, pacs_dog], detectors: [cts], seeds: [0, 1, 2]}
  teacher:
    tables: [pairs]
    label: "{}, untrained"
    params: {<<: *cts, seeds: [0], train.cts.learning_rate: 1.0e-12}

  setup-a:
    tables: [setups]
    label: "A: no twins, no head"
    params: {<<: &setup {<<: *cts, pairs: [wbc, digits, brain]}, train.cts.loss: ts, train.cts.head: none}
  setup-b:
    tables: [setups]
    label: "B: no head"
    params: {<<: *setup, train.cts.head: none}
  setup-c:
    tables: [setups]
    label: "C: plain loss"
    params: {<<: *setup, train.cts.loss: ts}
  setup-d:
    tables: [setups]
    label: "D: random region"
    params: {<<: *setup, aood.method: random}
  setup-e:
    tables: [setups]
    label: "E: in full"
    params: *setup

  cvt:
    tables: [cifar]
    params: {pairs: [cifar10, cifar100], detectors: [cvt]}
  cvt-frozen:
    tables: [cifar]
    label: "{}, small, untrained"
    params: &small
      pairs: [cifar10]
      detectors: [cvt]
      train.cvt.backbone: vit_small_patch14_dinov2.lvd142m
      train.cvt.size: 112
  cvt-slow:
    tables: [cifar]
    label: "{}, small, 30 steps at 1e-6"
    params: &trained {<<: *small, train.cvt.epochs: 1, train.cvt.max_steps: 30, score.cvt.features: ensemble}
  cvt-fast:
    tables: [cifar]
    label: "{}, small, 30 steps at 1e-5"
    params: {<<: *trained, train.cvt.learning_rate: 1.0e-5}

  cts-paper:
    tables: [pairs]
    label: &paper "{}, the paper's settings"
    preset: cts-paper
    params: {pairs: all}
  cvt-paper:
    tables: [pairs, far]
    label: *paper
    preset: cvt-paper
    params: {pairs: all}

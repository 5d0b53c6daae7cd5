# What this project runs, and its settings. `coreshift check` validates this file. It never affects `coreshift fit`.
pairs: [digits]  # names from datasets.yaml, such as [digits, wbc, brain]
detectors: [core, cts]  # core, cts, cvt, knn, mahalanobis, or the import path of your own
seeds: [0]

compute:  # where the work runs; changing this reruns nothing
  device: auto  # auto, cpu, cuda, cuda:N or mps
  workers: null  # local Dask workers; null is one a core
  ranks: 1  # processes that train cts and cvt under torchrun; with CUDA, one a GPU
  scheduler: null  # a Dask cluster's address, in place of local workers
  cache: .cache  # finished images, frozen features and checkpoints
  cache_gb: 20  # beyond this, the least recently used entries are dropped
  memory_gb: 4  # a larger training set is streamed

pair:
  seed: 0  # for splits and synthetic shifts
  size: 224  # side of the stored images, unless the pair gives its own
  calibration: 0.1  # share of the training normals that trained detectors hold out
  min_calibration: 19  # distinct images; a false-alarm rate r needs 1/r - 1
  far_ood: []  # up to three extra test sets from datasets.yaml: noise, svhn, dtd

segment:
  weights: facebook/sam-vit-base  # a hub repository, or a checkpoint in weights/pipeline/
  size: 448  # SAM's input side; it was trained at 1024, which takes seven times as long
  precision: auto  # auto, bf16 or fp32
  margin: 0.005  # the object's mask is widened by this share of the image's side

shift:
  colours: [[200, 60, 50], [60, 150, 80], [50, 90, 190], [220, 190, 60], [130, 70, 160], [90, 90, 90]]

saliency:
  backbone: resnet18.tv_in1k  # any timm name
  weights: null  # a file in weights/pipeline/, in place of the hub's
  size: 224
  seed: 0
  precision: auto
  views: {jitter: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1,
          gray: 0.2, flip: 0.5, blur: 0, solarize: 0, min_crop: 1}

aood:
  always: false  # craft twins even if no chosen detector trains on them
  seed: 0
  method: core  # core, random, whole, cutpaste, mixup or folder
  variants: 4  # twins an image
  area: [0.2, 0.5]
  transforms: [rotation, elastic, grid_distortion]  # also shuffle, zoom, cutout, and corruptions such as spatter
  min_change: 0.4  # a draw that changes the region by less than this share of its contrast is redrawn
  folder: null  # the images for mixup and folder

train:
  precision: auto  # for training, and for `core`'s network: auto is bf16 where the hardware has it
  core:
    backbone: vit_small_patch14_dinov2.lvd142m
    weights: null  # a file in weights/trainer/, in place of the hub's
    size: 224  # a pair that is `looking_for: defects` raises it
    not_style: []  # what must count as novel even for the whole image: colour, scale
  cts:
    backbone: vit_small_patch14_dinov2.lvd142m
    weights: null
    size: 112
    epochs: 200
    max_steps: 100  # ends training sooner; null for no limit
    batch: 32
    learning_rate: 1.0e-3
    weight_decay: 1.0e-5
    temperature: 0.2
    student: shared  # small layers on the teacher's frozen backbone; or a whole network, pretrained or fresh
    pool: 256  # images whose views and twins a shared student trains on
    head: unit  # how the binary head joins the features: raw, unit or none
    head_scale: 0.1
    loss: ocl  # ocl, one_way, two_terms, difference or ts
    views: {jitter: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1,
            gray: 0.2, flip: 0, blur: 0.2, solarize: 0, min_crop: 1}
  cvt:
    backbone: vit_base_patch14_dinov2.lvd142m
    weights: null
    size: 168
    epochs: 0  # training that two cores can afford only harms; the preset cvt-paper trains
    max_steps: null
    batch: 32
    learning_rate: 1.0e-6
    weight_decay: 0.1
    temperature: 0.5
    momentum: 0.99  # of the target network; rises to 1
    queue: 4096  # shortened to the training set's size
    hidden: 4096
    width: null  # of the projector's and predictor's output; null is the encoder's
    views: {jitter: 0.8, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1,
            gray: 0.2, flip: 0.5, blur: 1, solarize: 0, min_crop: 0.08}
    second_view: {blur: 0.1, solarize: 0.2}
  knn: {backbone: resnet18.tv_in1k, weights: null, size: 224}
  mahalanobis: {backbone: resnet18.tv_in1k, weights: null, size: 224}

score:  # changing these rescores from stored features
  false_alarm_rate: 0.05
  adapt_images: 40  # shifted images, 5% of them novel, for the shifted_adapted figures; 0 for none
  core:
    weights: {whole: null, patch: null, blemish: null}  # null goes by the pair's `looking_for`
  cts: {head_weight: 1.0, whitened_share: 0.33}  # 0 is the plain cosine, and 1 the whitened difference
  cvt: {features: encoder, clusters: 1}  # after training, also predictor or ensemble
  knn: {neighbours: 2}
  mahalanobis: {clusters: 1}

report:
  resamples: 1000  # for the 95% bootstrap intervals

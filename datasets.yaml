# The pairs that exist. params.yaml says which of them run; the others need no data.
# docs/benchmarks.md explains each key, and docs/pairs.md says where to get each data set.
#
# mine:
#   main: {root: data/raw/mine/site_a, normal: good, novel: bad}
#   shifted: {root: data/raw/mine/site_b, normal: good, novel: bad}

digits:
  main: {reader: mnist, normal: 4, novel: 9}
  shift: diagvib
  size: 128

fashion:
  main: {reader: idx, root: data/raw/fashion-mnist, normal: 4, novel: 9}
  shift: diagvib
  size: 128

wbc:
  main: &wbc
    root: data/raw/wbc
    table: Class Labels of Dataset 1.csv
    images: Dataset 1
    image: "{image ID:0>3}.bmp"
    label: class label
    normal: 1
    novel: [2, 3, 4]
    ignore: 5
  shifted: {<<: *wbc, table: Class Labels of Dataset 2.csv, images: Dataset 2, label: class}
  exact_split: true
  calibrate: false

brain: &brain
  main: {root: data/raw/br35h, normal: "no", novel: "yes"}
  shifted: {root: data/raw/brain_tumor, table: Brain Tumor.csv, image: Image, label: Class, normal: 0}

# The paper's random split, which leaks: most of its test normals have a copy in training.
brain_leaky: {<<: *brain, group_copies: false, exact_split: true, calibrate: false}

driving:
  main: {reader: cityscapes, root: data/raw/cityscapes}
  shifted: {reader: gta5, root: data/raw/gta5}
  crop: 256

camelyon17:
  main: &camelyon17
    root: data/raw/camelyon17_v1.0
    table: metadata.csv
    image: "patch_patient_{patient}_node_{node}_x_{x_coord}_y_{y_coord}.png"
    label: tumor
    normal: 0
    patient: patient
    where: {center: [0, 3, 4]}
  shifted: {<<: *camelyon17, where: {center: [1, 2]}}
  size: 96

chest:
  main:
    root: data/raw/rsna
    table: stage_2_detailed_class_info.csv
    images: stage_2_train_images
    image: patientId
    label: class
    normal: Normal
    novel: Lung Opacity
    ignore: No Lung Opacity / Not Normal
    patient: patientId
  shifted: {root: data/raw/chest_xray, normal: "*/NORMAL", novel: "*/PNEUMONIA"}
  exact_split: true

skin:
  main:
    root: data/raw/isic2018
    table: "ISIC2018_Task3_*_GroundTruth/*.csv"
    image: image
    label: NV
    normal: 1
    train: {table: ISIC2018_Task3_Training_GroundTruth.csv}
  shifted:
    root: data/raw/pad-ufes-20
    table: metadata.csv
    image: img_id
    label: diagnostic
    normal: NEV
    patient: patient_id

fundus:
  main: {root: data/raw/aptos2019, table: train.csv, images: train_images, image: id_code, label: diagnosis, normal: 0}
  shifted:
    root: data/raw/DDR-dataset/DR_grading
    table: [train.txt, valid.txt, test.txt]
    columns: [image, grade]
    image: image
    label: grade
    normal: 0
    ignore: 5
  exact_split: true

waterbirds:
  main: &waterbirds
    root: data/raw/waterbirds_v1.0
    table: metadata.csv
    image: img_filename
    label: "y"
    normal: 0
    where: {place: 0}
    train: {split: 0}
  shifted: {<<: *waterbirds, where: {place: 1}}

pacs_dog:
  main: {root: data/raw/pacs, normal: photo/dog, novel: "photo/*"}
  shifted:
    root: data/raw/pacs
    normal: [art_painting/dog, cartoon/dog, sketch/dog]
    novel: ["art_painting/*", "cartoon/*", "sketch/*"]

pacs_house:
  main: {root: data/raw/pacs, normal: photo/house, novel: "photo/*"}
  shifted:
    root: data/raw/pacs
    normal: [art_painting/house, cartoon/house, sketch/house]
    novel: ["art_painting/*", "cartoon/*", "sketch/*"]

# CVT's six benchmarks are these two, with `pair.far_ood: [svhn, dtd]` in params.yaml.
cifar10:
  main: &cifar10 {reader: cifar10, root: data/raw/cifar10}
  novel: &cifar100 {reader: cifar100, root: data/raw/cifar100}
  size: 32

cifar100: {main: *cifar100, novel: *cifar10, size: 32}

# MVTec AD
bottle: &object
  main: &mvtec {root: data/raw/mvtec/bottle, train: train/good, normal: test/good, novel: "test/*"}
  shift: background
  family: mvtec
cable: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/cable}}
capsule: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/capsule}}
hazelnut: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/hazelnut}}
metal_nut: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/metal_nut}}
pill: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/pill}}
screw: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/screw}}
toothbrush: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/toothbrush}}
transistor: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/transistor}}
zipper: {<<: *object, main: {<<: *mvtec, root: data/raw/mvtec/zipper}}
carpet: &texture
  main: {<<: *mvtec, root: data/raw/mvtec/carpet}
  shift: paste
  backgrounds: data/raw/backgrounds
  family: mvtec
grid: {<<: *texture, main: {<<: *mvtec, root: data/raw/mvtec/grid}}
leather: {<<: *texture, main: {<<: *mvtec, root: data/raw/mvtec/leather}}
tile: {<<: *texture, main: {<<: *mvtec, root: data/raw/mvtec/tile}}
wood: {<<: *texture, main: {<<: *mvtec, root: data/raw/mvtec/wood}}

# VisA
candle: &part
  main: &visa
    root: data/raw/visa
    table: split_csv/1cls.csv
    image: image
    label: label
    normal: normal
    train: {split: train}
    where: {object: candle}
  shift: background
  family: visa
capsules: {<<: *part, main: {<<: *visa, where: {object: capsules}}}
cashew: {<<: *part, main: {<<: *visa, where: {object: cashew}}}
chewinggum: {<<: *part, main: {<<: *visa, where: {object: chewinggum}}}
fryum: {<<: *part, main: {<<: *visa, where: {object: fryum}}}
macaroni1: {<<: *part, main: {<<: *visa, where: {object: macaroni1}}}
macaroni2: {<<: *part, main: {<<: *visa, where: {object: macaroni2}}}
pcb1: {<<: *part, main: {<<: *visa, where: {object: pcb1}}}
pcb2: {<<: *part, main: {<<: *visa, where: {object: pcb2}}}
pcb3: {<<: *part, main: {<<: *visa, where: {object: pcb3}}}
pcb4: {<<: *part, main: {<<: *visa, where: {object: pcb4}}}
pipe_fryum: {<<: *part, main: {<<: *visa, where: {object: pipe_fryum}}}

# Not a pair: sets that `pair.far_ood` in params.yaml adds to every pair, against its standard normals.
far_ood:
  noise: {reader: noise, count: 500}
  svhn: {reader: svhn, root: data/raw/svhn}
  dtd: data/raw/dtd

# The 13 pairs that `core`'s defaults were chosen on, each with the kind of novelty that its user would name.
kinds:
  objects: [wbc, digits, pacs_dog, pacs_house]
  defects: [bottle, cracks, solar, kolektor, pcb]
  lesions: [brain, xray, moles, malaria]

# Seven are samples in DATA_DIR/sets/NAME, laid out like this. The others are in datasets.yaml.
sample:
  main: {train: train, normal: standard/normal, novel: standard/novel}
  shifted: {normal: shifted/normal, novel: shifted/novel}

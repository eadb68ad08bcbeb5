# yaml-language-server: $schema=schema.json
# The optimiser, loss gains and augmentation of plain YOLOv7.
name: hyperparameters
question: Which training settings beat the recipe's own on this dataset?
metric: map50_95
seeds: 3
max_seeds: 10
quick: {max_seeds: 5, trials: 16, train.recipe: short}   # the ranges below do not suit Muon
settings:
  model.arch: yolov7
  train.epochs: 300
  train.batch: 64
  train.micro_batch: 16
  train.image_size: 640
  resources.workers: auto
  train.recipe: p5
search:
  trials: 64
  space:
    train.lr: {low: 0.002, high: 0.03, log: true}
    train.final_lr: {low: 0.01, high: 0.2, log: true}
    train.momentum: {low: 0.85, high: 0.97}
    train.weight_decay: {low: 0.0001, high: 0.005, log: true}
    loss.box_gain: {low: 0.02, high: 0.15, log: true}
    loss.object_gain: {low: 0.3, high: 4.0, log: true}
    augment.scale: {low: 0.1, high: 0.9}
    augment.mosaic: {choices: [0.0, 0.5, 1.0]}
    augment.mixup: {low: 0.0, high: 0.3, when: {augment.mosaic: [0.5, 1.0]}}

# yaml-language-server: $schema=../search_spaces/schema.json
# The search behind the `sprint` recipe. Run it with --data SSDD.
name: recipe-search
question: Which settings make a short run with Muon most accurate?
seeds: 3
settings:
  model.arch: yolov7-tiny
  model.width: 0.25
  model.anchors: fitted
  train.recipe: short
  train.optimizer: muon
  train.cooldown: 0.7
  train.image_size: 160
  train.batch: 16
  train.epochs: 12
  train.validate_every: 12
search:
  trials: 36
  halving: false
  finalists: 2
  space:
    train.lr: {low: 0.007, high: 0.04, log: true}
    train.momentum: {low: 0.7, high: 0.95}
    train.weight_decay: {low: 0.01, high: 0.3, log: true}
    train.warmup_epochs: {choices: [0.5, 2.0]}
    train.cooldown: {low: 0.3, high: 1.0}
    loss.object_gain: {low: 0.3, high: 4, log: true}
    loss.anchor_ratio: {choices: [2.5, 4.0]}
    augment.scale: {choices: [0.1, 0.3]}
    augment.close_mosaic: {choices: [0.2, 0.5]}

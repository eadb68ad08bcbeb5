# yaml-language-server: $schema=schema.json
# Architecture, loss and learning rate searched together.
name: joint
question: Which attention, place, box loss, blocks and learning rate work best together?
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
factors:                       # beside a search, each factor is one of its choices
  attention:
    none: {}
    simam: {model.attention: [{kind: simam, at: $place}]}
    se: {model.attention: [{kind: se, at: $place}]}
    cbam: {model.attention: [{kind: cbam, at: $place}]}
    eca: {model.attention: [{kind: eca, at: $place}]}
    ca: {model.attention: [{kind: ca, at: $place}]}
    seam: {model.attention: [{kind: seam, at: $place}]}
  blocks:
    elan: {}
    c3: {model.c3: paper}
search:
  trials: 64
  space:
    place: {choices: [12, 64, 76, 102]}
    loss.box: {choices: [ciou, diou, giou, siou]}
    train.lr: {low: 0.002, high: 0.03, log: true}

# 48 configurations trained to the end. `benchmarks/replay.py` replays their learning curves.
name: curves
question: Which short-budget settings suit a small YOLOv7?
seeds: 1
settings:
  model.arch: yolov7-tiny
  model.width: 0.25
  train.recipe: short
  train.image_size: 160
  train.batch: 16
  train.epochs: 27
factors:
  lr:
    "0.004": {}
    "0.0004": {train.lr: 0.0004}
    "0.0013": {train.lr: 0.0013}
    "0.012": {train.lr: 0.012}
  assignment:
    ota: {}
    neighbours: {loss.assignment: neighbours}
  objectness:
    "4": {}
    "1": {loss.object_gain: 1.0}
    "12": {loss.object_gain: 12.0}
  mosaic:
    mosaic: {}
    single: {augment.mosaic: 0.0}

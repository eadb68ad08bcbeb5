# 36 configurations trained to the end on BCCD. No dimension is one of those in curves.yaml.
name: curves-bccd
question: Which short-budget settings suit a small YOLOv7 on blood cells?
seeds: 1
settings:
  model.arch: yolov7-tiny
  model.width: 0.25
  train.recipe: sprint
  train.image_size: 128
  train.batch: 16
  train.epochs: 18
factors:
  optimizer:
    muon: {}
    adamw: {train.optimizer: adamw}
  decay:
    "0.12": {}
    "0.01": {train.weight_decay: 0.01}
    "1": {train.weight_decay: 1.0}
  zoom:
    "0.3": {}
    "0.05": {augment.scale: 0.05}
    "0.8": {augment.scale: 0.8}
  box:
    "0.05": {}
    "0.2": {loss.box_gain: 0.2}

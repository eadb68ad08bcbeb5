# yaml-language-server: $schema=schema.json
# The SAM-YOLO paper's placement table. The paper fine-tunes: add --set model.weights=yolov7.pt.
name: placement
question: Where does SimAM help YOLOv7 most?
metric: map50_95
seeds: 3
max_seeds: 10                  # a variant stops as soon as it is settled
paper_weights: yolov7.pt
quick:                         # sized so that the demo takes under five minutes on two cores
  max_seeds: 4
  data.simulated.train: 224
settings:
  model.arch: yolov7
  train.epochs: 300
  train.batch: 64              # over all devices
  train.micro_batch: 16        # per forward pass; fits a 24 GB card
  train.image_size: 640
  resources.workers: auto
  train.recipe: p5
factors:
  attention:
    none: {}
    backbone-12: {model.attention: [{kind: simam, at: 12}]}
    neck-64: {model.attention: [{kind: simam, at: 64}]}
    neck-76: {model.attention: [{kind: simam, at: 76}]}
    neck-102: {model.attention: [{kind: simam, at: 102}]}

# yaml-language-server: $schema=schema.json
# The attention rows of the SAM-YOLO paper's comparison, all at SimAM's place.
# The paper fine-tunes: add --set model.weights=yolov7.pt.
name: attention
question: Which attention module helps YOLOv7 most?
metric: map50_95
seeds: 3
max_seeds: 10
paper_weights: yolov7.pt
quick: {max_seeds: 5}
settings:
  model.arch: yolov7
  train.epochs: 300
  train.batch: 64
  train.micro_batch: 16
  train.image_size: 640
  resources.workers: auto
  train.recipe: p5
factors:
  attention:
    none: {}
    simam: {model.attention: [{kind: simam, at: 76}]}
    cbam: {model.attention: [{kind: cbam, at: 76}]}
    ca: {model.attention: [{kind: ca, at: 76}]}
    seam: {model.attention: [{kind: seam, at: 76}]}

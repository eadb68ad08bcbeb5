# yaml-language-server: $schema=schema.json
# The SAM-YOLO paper's ablation, with the baseline row that it lacks.
# The paper fine-tunes: add --set model.weights=yolov7.pt.
name: ablation
question: What do SimAM, SIoU and C3 each add to YOLOv7, alone and together?
metric: map50_95
seeds: 5                       # the factors' effects use only these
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
  loss:
    ciou: {}
    siou: {loss.box: siou}
  blocks:
    elan: {}
    c3: {model.c3: paper}

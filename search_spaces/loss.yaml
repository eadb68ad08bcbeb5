# yaml-language-server: $schema=schema.json
# All five box losses, with the SAM-YOLO paper's settings.
# The paper fine-tunes: add --set model.weights=yolov7.pt.
name: loss
question: Which box loss suits YOLOv7 best?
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
  loss:
    ciou: {}
    iou: {loss.box: iou}
    giou: {loss.box: giou}
    diou: {loss.box: diou}
    siou: {loss.box: siou}

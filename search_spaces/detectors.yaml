# yaml-language-server: $schema=schema.json
# The eight rows of the SAM-YOLO paper's comparison. Each detector trains with its own recipe.
# The paper fine-tunes. To follow it, change the two lines marked "fine-tuning".
name: detectors
question: Does SAM-YOLO beat YOLOv7, other attention modules and other detectors?
metric: map50_95
seeds: 3
max_seeds: 10
paper_weights: yolov7.pt
quick: {max_seeds: 5, train.recipe: short}   # one optimiser for every family
settings:
  model.arch: yolov7
  model.weights: scratch       # fine-tuning: the path of yolov7.pt, from this file's folder
  train.epochs: 300
  train.batch: 64
  train.micro_batch: 16
  train.image_size: 640
  resources.workers: auto
  # To score every trial on ExDark too, map its classes to your dataset's:
  # data.extra.exdark:
  #   path: /data/ExDark
  #   classes: {People: person, Motorbike: motorcycle}
factors:
  detector:
    yolov7: {}
    sam-yolo: {model.attention: [{kind: simam, at: 76}], loss.box: siou, model.c3: paper}
    cbam: {model.attention: [{kind: cbam, at: 76}]}
    ca: {model.attention: [{kind: ca, at: 76}]}
    seam: {model.attention: [{kind: seam, at: 76}]}
    ssd: &resnet
      model.arch: ssd
      model.weights: scratch
      model.pretrained_backbone: false   # fine-tuning: true, which downloads ImageNet weights
    retinanet: {<<: *resnet, model.arch: retinanet}
    faster-rcnn: {<<: *resnet, model.arch: faster-rcnn}

# The sweep that is timed beside the official YOLOv7 code, which can train both of its variants.
name: ssdd-pair
question: Does SimOTA help a short run?
seeds: 2
settings:
  data.duplicates: exact
  model.arch: yolov7-tiny
  train.recipe: tiny
  train.image_size: 256
  train.batch: 16
  train.epochs: 10
factors:
  assignment:
    ota: {}
    neighbours: {loss.assignment: neighbours}

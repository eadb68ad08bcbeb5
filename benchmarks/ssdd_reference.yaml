# The short SSDD run on which accuracy and time are compared with the official YOLOv7 code.
name: ssdd-reference
question: What does YOLOv7-tiny reach on SSDD in 30 epochs with the official recipe?
seeds: 3
settings:
  data.duplicates: exact
  model.arch: yolov7-tiny
  train.recipe: tiny
  train.image_size: 256
  train.batch: 16
  train.epochs: 30

# yaml-language-server: $schema=schema.json
# The ESE paper's largest gain: 3000 ConSinGAN images from 300 sources. More images at equal epochs
# are also more updates, so `repeated` adds as many copies of real images, which the paper lacks.
# `pasted` puts real objects into those copies: a GAN must beat that to deserve its cost.
name: gan_augmentation
question: Do generated images help YOLOv7 find ships, beyond what training for longer does?
metric: map50
seeds: 3
max_seeds: 10
quick: {max_seeds: 5, synthetic.images: 96}
settings:
  model.arch: yolov7
  train.epochs: 400
  train.batch: 16
  train.image_size: 640
  train.recipe: p5
  synthetic.images: 3000
factors:
  images:
    real: {synthetic.kind: none}
    generated: {}
    repeated: {synthetic.kind: repeated}
    pasted: {synthetic.kind: pasted}

# yaml-language-server: $schema=schema.json
# Three common remedies for small objects, crossed: a head at stride 4, down-sampling that drops no
# pixel (Sunkara and Luo, 2022), and the normalised Wasserstein distance (Wang et al., 2021).
name: small_objects
question: What do stride 4, space-to-depth and NWD each do for small objects, alone and together?
metric: map50_95
seeds: 5                       # the factors' effects use only these
max_seeds: 10
quick: {seeds: 2, max_seeds: 4}
settings:
  model.arch: yolov7
  train.epochs: 300
  train.batch: 64
  train.micro_batch: 16
  train.image_size: 640
  resources.workers: auto
  train.recipe: p5
factors:
  finest-level:
    p3: {}
    p2: {model.levels: [p2, p3, p4, p5]}
  downsampling:
    plain: {}
    spd: {model.downsample: space-to-depth}
  loss:
    ciou: {}
    nwd: {loss.box: nwd}

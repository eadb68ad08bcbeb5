# yaml-language-server: $schema=../search_spaces/schema.json
# The two short recipes at the quick size. Run it with --data.
name: recipes
question: Is `sprint` more accurate than `short`, and how much of that is Muon?
seeds: 3
settings:
  model.arch: yolov7-tiny
  model.width: 0.25
  train.image_size: 160
  train.batch: 16
  train.epochs: 16
  train.validate_every: 16
factors:
  recipe:
    short: {train.recipe: short}
    sprint: {train.recipe: sprint}
    sprint-adamw: {train.recipe: sprint, train.optimizer: adamw, train.lr: 0.01}

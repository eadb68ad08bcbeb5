name: width-loss
question: Does a wider network reach a lower loss?
trainer:
  kind: command
  run: [python, script.py, --width, "{width}", --seed, "{seed}", --out, "{out}"]
metric: loss
direction: min
settings: {width: 3}
factors:
  width: {narrow: {}, wide: {width: 64}}

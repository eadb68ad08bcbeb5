name: attention
question: Does self-attention at the end of the backbone help?
trainer: {kind: ultralytics}   # Add `python: PATH` if another interpreter has it.
seeds: 3
settings: {model: plain.yaml, epochs: 100, imgsz: 320}
factors:
  model:
    plain: {}
    attention: {model: attention.yaml}
    yolo11n: {model: yolo11n.yaml}

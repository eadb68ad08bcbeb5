# yaml-language-server: $schema=schema.json
# The ESE paper's attention table: each module at the four backbone ELANs. As in the paper, every
# variant trains on the dataset plus generated images. --set synthetic.images=0 leaves them out.
name: ship_attention
question: Which channel attention helps YOLOv7 find ships in SAR images?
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
  attention:
    none: {}
    se:
      model.attention:
        - {kind: se, at: backbone.elan1}
        - {kind: se, at: backbone.elan2}
        - {kind: se, at: backbone.elan3}
        - {kind: se, at: backbone.elan4}
    cbam:
      model.attention:
        - {kind: cbam, at: backbone.elan1}
        - {kind: cbam, at: backbone.elan2}
        - {kind: cbam, at: backbone.elan3}
        - {kind: cbam, at: backbone.elan4}
    eca:
      model.attention:
        - {kind: eca, at: backbone.elan1}
        - {kind: eca, at: backbone.elan2}
        - {kind: eca, at: backbone.elan3}
        - {kind: eca, at: backbone.elan4}
    ca:
      model.attention:
        - {kind: ca, at: backbone.elan1}
        - {kind: ca, at: backbone.elan2}
        - {kind: ca, at: backbone.elan3}
        - {kind: ca, at: backbone.elan4}
    ese:
      model.attention:
        - {kind: se, at: backbone.elan1, mode: inside}
        - {kind: se, at: backbone.elan2, mode: inside}
        - {kind: se, at: backbone.elan3, mode: inside}
        - {kind: se, at: backbone.elan4, mode: inside}

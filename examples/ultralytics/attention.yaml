# plain.yaml with one layer inserted, which moves every later layer up by one.
backbone:
  - [-1, 1, Conv, [16, 5, 2, 2]]
  - [-1, 1, Conv, [24, 3, 2]]
  - [-1, 1, Conv, [48, 3, 2]]
  - [-1, 2, Bottleneck, [48]]      # 3: stride 8
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 2, Bottleneck, [128]]
  - [-1, 1, PSA, [128]]            # 6: self-attention at stride 16
head:
  - [-1, 1, Conv, [48, 1]]
  - [-1, 1, nn.Upsample, [null, 2]]
  - [[3, -1], 1, Concat, [1]]
  - [-1, 1, C3, [64]]              # 10
  - [[10, 6], 1, Detect, [nc]]

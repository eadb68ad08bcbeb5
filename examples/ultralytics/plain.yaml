# A small detector with two levels, in the format of Ultralytics' model files.
# Each row is [source, repeats, module, arguments]. The number of classes comes from the dataset.
backbone:
  - [-1, 1, Conv, [16, 5, 2, 2]]
  - [-1, 1, Conv, [24, 3, 2]]
  - [-1, 1, Conv, [48, 3, 2]]
  - [-1, 2, Bottleneck, [48]]      # 3: stride 8
  - [-1, 1, Conv, [128, 3, 2]]
  - [-1, 2, Bottleneck, [128]]     # 5: stride 16
head:
  - [-1, 1, Conv, [48, 1]]
  - [-1, 1, nn.Upsample, [null, 2]]
  - [[3, -1], 1, Concat, [1]]
  - [-1, 1, C3, [64]]              # 9
  - [[9, 5], 1, Detect, [nc]]

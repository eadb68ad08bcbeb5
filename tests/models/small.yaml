# A small detector in YOLOv7's file format, with three levels.
nc: 80
depth_multiple: 0.67
width_multiple: 0.5
anchors:
  - [8,10, 14,24, 26,18]
  - [30,50, 54,38, 50,96]
  - [100,80, 140,170, 300,280]

backbone:
  [[-1, 1, Conv, [32, 3, 2, None, 1, nn.LeakyReLU(0.1)]],  # 0
   [-1, 1, Conv, [64, 3, 2]],
   [-1, 1, DownC, [128]],
   [-1, 3, C3, [128]],  # 3: stride 8
   [-1, 1, MP, []],
   [-1, 1, Conv, [192, 1, 1]],
   [-1, 3, Bottleneck, [192]],  # 6: stride 16
   [-1, 1, Conv, [256, 3, 2]],
   [-1, 1, SPPF, [256, 5]],  # 8: stride 32
  ]

head:
  [[-1, 1, nn.Upsample, [None, 2, 'nearest']],
   [[-1, 6], 1, Concat, [1]],
   [-1, 1, Conv, [192, 1, 1]],  # 11
   [-1, 1, nn.Upsample, [None, 2, 'nearest']],
   [[-1, 3], 1, Concat, [1]],
   [-1, 1, Conv, [128, 1, 1]],
   [-1, 1, RepConv, [128, 3, 1]],  # 15
   [-5, 1, RepConv, [256, 3, 1]],
   [[15, 16, 8], 1, IDetect, [nc, anchors]],
  ]

#!/usr/bin/env bash
# Every CUDA check and GPU benchmark. Needs neither Ray nor MLflow.
# usage: benchmarks/gpu.sh DATASET [PEER_TINY_COMMAND [PEER_FULL_COMMAND]]
# CHECKS=0 leaves the tests out.
set -euo pipefail
data=$1
measure() { python3 -m benchmarks.training --data "$data" --set train.image_size=640 "$@"; }

if [ "${CHECKS:-1}" = 1 ]; then
  python3 -m pytest -q tests/training/test_cuda.py tests/evaluation/test_predictor.py \
    tests/evaluation/test_nms.py
fi
echo "YOLOv7-tiny, two trials sharing the GPU"
measure --set model.arch=yolov7-tiny --set train.batch=16 --set train.epochs=8 \
  --seeds 2 --parallel 2 ${2:+--peer "$2"}
echo "YOLOv7"
measure --set train.batch=16 --set train.epochs=5 ${3:+--peer "$3"}
echo "YOLOv7 with SimAM at the papers' batch of 64, within a 24 GB card's memory"
measure --set 'model.attention=[{kind: simam, at: 12}]' --set train.epochs=2 --gpu-gib 21.5

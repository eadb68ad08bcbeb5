#!/usr/bin/env bash
# Every CUDA check and GPU benchmark, within ten minutes. Needs neither Ray nor MLflow.
# usage: benchmarks/gpu.sh DATASET [PEER_TINY_COMMAND [PEER_FULL_COMMAND [PEER_GAN_COMMAND]]]
# A step that fails or runs out of time is reported, the rest still run, and the exit code is 1.
# CHECKS=0 leaves the checks out. REHEARSE=1 runs the steps at a toy size, with or without a GPU.
set -uo pipefail
data=${1:?usage: benchmarks/gpu.sh DATASET [PEER_TINY_COMMAND [PEER_FULL_COMMAND [PEER_GAN_COMMAND]]]}
python=${PYTHON:-python3}
deadline=${DEADLINE:-590}
export PYTHONUNBUFFERED=1
failed=0

# step NAME SECONDS COMMAND...
step() {
  local name=$1 limit=$2 start=$SECONDS status=124
  shift 2
  limit=$((limit < deadline - start ? limit : deadline - start))
  echo "== $name"
  if ((limit > 0)); then
    timeout --kill-after=3 "$limit" "$@"
    status=$?
  fi
  case $status in
    0) echo "== $name: done in $((SECONDS - start)) s" ;;
    124) echo "== $name: OUT OF TIME after $((SECONDS - start)) s" ;;
    *) echo "== $name: FAILED with exit code $status" ;;
  esac
  ((status == 0)) || failed=1
  return $status
}

train=("$python" -m benchmarks.training --data "$data")
if [ "${REHEARSE:-0}" = 1 ]; then
  train+=(--set train.image_size=32 --set model.width=0.125)
  compile=false gan=(--size 32 --iterations 4)
else
  train+=(--set train.image_size=640)
  compile=true gan=()
  # Without one, the CUDA tests would skip and pass.
  step "A GPU" 30 "$python" -c 'import torch; print(torch.cuda.get_device_name())' || exit 1
fi
tiny=(--set model.arch=yolov7-tiny --set train.batch=16)

if [ "${CHECKS:-1}" = 1 ]; then
  step "YOLOv7 with SimAM at the papers' batch of 64, within a 24 GB card's memory" 70 \
    "${train[@]}" --set 'model.attention=[{kind: simam, at: 12}]' --set train.epochs=2 \
    --gpu-gib 21.5

  # Compiling keeps the host busy and not the GPU, so it shares its time with the tests.
  step "torch.compile" 170 "${train[@]}" "${tiny[@]}" --set train.epochs=2 \
    --set resources.compile=$compile &
  compiling=$!
  workers=$(($(env -u OMP_NUM_THREADS nproc) / 2))
  step "Tests" 170 env OMP_NUM_THREADS=1 "$python" -m pytest -q -n $((workers < 8 ? workers : 8)) \
    tests/training/test_cuda.py tests/evaluation/test_predictor.py tests/evaluation/test_nms.py \
    tests/gan/test_gan_training.py tests/training/test_workers.py
  wait $compiling || failed=1
fi

# Our figures are printed before the peer starts, so a peer that runs out of time loses only its own.
image=$(find -L "$data" -iname '*.jpg' -o -iname '*.png' | sort | head -1)
step "ConSinGAN, four sources sharing the GPU" 110 "$python" -m benchmarks.gan --image "$image" \
  --sources 4 "${gan[@]}" ${4:+--peer "$4"}
step "YOLOv7-tiny, two trials sharing the GPU" 140 "${train[@]}" "${tiny[@]}" \
  --set train.epochs=12 --seeds 2 --parallel 2 --peer-epochs 3 ${2:+--peer "$2"}
step "YOLOv7" 170 "${train[@]}" --set train.batch=16 --set train.epochs=4 --peer-epochs 2 \
  ${3:+--peer "$3"}
exit $failed

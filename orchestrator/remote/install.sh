#!/usr/bin/env bash
# Installs the project on one node, from the files that `ray up` copied. Takes `head` or `worker`.
# After `head` may come more requirements for pip, such as a release of PyTorch.
set -euo pipefail
cd ~/.orchestrator
role=$1
shift

refuse() {
  echo "error: $(uname -n) $*" >&2
  exit 2
}

# Nodes that share a home folder take turns.
exec 9> install.lock
flock 9

cat > activate.new <<'END'
. ~/.orchestrator/venv/bin/activate
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# A head sends one report even with statistics off, unless it has no address to send it to.
export RAY_USAGE_STATS_REPORT_URL=nowhere
if [ -r ~/.orchestrator/environment ]; then set -a; . ~/.orchestrator/environment; set +a; fi
END
mv activate.new activate

# Ubuntu 22.04's python3.11 is a release candidate, which lacks functions that PyTorch calls.
suitable() {
  "$1" -c 'from sys import exit, version_info as v; exit(v < (3, 11) or v.releaselevel != "final")'
} 2> /dev/null

if [ ! -x venv/bin/pip ] || ! suitable venv/bin/python; then
  python= found=
  while read -r candidate; do
    if suitable "$candidate"; then python=$(realpath "$candidate"); break; fi
    found+="$candidate is $("$candidate" --version 2>&1 || true). "
  done < <(type -aP python3 python3.12 python3.11)
  [ -n "$python" ] || refuse "needs a final release of Python 3.11 or 3.12. ${found}Install one," \
    "such as with \`uv python install 3.12\`, and put it on the PATH."
  "$python" -m venv --clear venv
fi
. ./activate

# The lowest value that nvidia-smi gives for a field, or nothing without a working GPU.
lowest() {
  nvidia-smi --query-gpu="$1" --format=csv,noheader | grep '^[0-9]' | sort -V | sed -n 1p || true
} 2> /dev/null
driver=$(lowest driver_version | cut -d. -f1)
capability=$(lowest compute_cap | tr -dc 0-9)

if [ -n "$driver" ] && [ "${CUDA_VISIBLE_DEVICES-all}" != "" ]; then
  # execution/gpus.py checks the result by the same figures.
  ((driver >= 525)) || refuse "has NVIDIA driver $driver. Install driver 580 or later."
  if ((driver < 580 || ${capability:-75} < 75)); then
    # From 2.11 on, pip's default build is for CUDA 13, which needs driver 580 and a Turing GPU.
    set -- "$@" 'torch<2.11'
    if [ "$role" = worker ] && ! grep -qE '^torch==2\.(9|10)\.' versions.txt; then
      refuse "has NVIDIA driver $driver, and the head's $(grep ^torch== versions.txt) needs" \
        "driver 580 and a Turing or later GPU. Install that driver, or put 'torch<2.11' after" \
        "\`install.sh head\` in cluster.yaml and run \`ray up\` again."
    fi
  fi

  missing=
  type -P "${CC:-gcc}" > /dev/null && type -P "${CXX:-g++}" > /dev/null || missing+=" gcc g++"
  headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
  version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')
  [ -f "$headers/Python.h" ] || missing+=" python$version-dev"
  [ -z "$missing" ] || refuse "lacks the C compiler or Python headers that torch.compile needs." \
    "On Debian or Ubuntu: sudo apt-get install$missing"
fi

export PIP_DISABLE_PIP_VERSION_CHECK=1
# As a plain path entry, the source wins over any folder of the user's called `orchestrator`.
install=(python -m pip install --quiet --config-settings editable_mode=compat --editable)
if [ "$role" = head ]; then
  "${install[@]}" './source[services]' "$@"
  # Workers take the head's versions, however much later they are set up.
  python -m pip list --format=freeze | grep -iE '^(numpy|pyarrow|ray|timm|torch|torchvision)==' \
    | cut -d+ -f1 > versions.txt
  # `ray attach`, `ray exec` and `ray down` find their commands this way.
  line='[ ! -r ~/.orchestrator/activate ] || . ~/.orchestrator/activate'
  grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >> ~/.bashrc
else
  "${install[@]}" ./source --constraint versions.txt
fi

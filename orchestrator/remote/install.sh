#!/usr/bin/env bash
# Installs the project on one node, from the files that `ray up` copied. Takes `head` or `worker`.
set -euo pipefail
cd ~/.orchestrator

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

if [ ! -x venv/bin/pip ]; then
  python=python3
  for candidate in python3 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null; then
      python=$candidate
      break
    fi
  done
  "$python" -c 'import sys; sys.version_info < (3, 11) and sys.exit("Install Python 3.11 or 3.12.")'
  "$python" -m venv venv
fi

. ./activate
export PIP_DISABLE_PIP_VERSION_CHECK=1
# As a plain path entry, the source wins over any folder of the user's called `orchestrator`.
install=(python -m pip install --quiet --config-settings editable_mode=compat --editable)
if [ "$1" = head ]; then
  "${install[@]}" './source[services]'
  # Workers take the head's versions, however much later they are set up.
  python -m pip list --format=freeze | grep -iE '^(numpy|pyarrow|ray|timm|torch|torchvision)==' \
    | cut -d+ -f1 > versions.txt
  # `ray attach`, `ray exec` and `ray down` find their commands this way.
  line='[ ! -r ~/.orchestrator/activate ] || . ~/.orchestrator/activate'
  grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >> ~/.bashrc
else
  "${install[@]}" ./source --constraint versions.txt
fi

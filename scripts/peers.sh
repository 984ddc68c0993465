#!/usr/bin/env bash
# Prints the path of a Python with Transformers, PEFT, TRL and the other peers: GRPO_MA_PYTHON, or an environment that it makes once.
set -euo pipefail
if [ -n "${GRPO_MA_PYTHON:-}" ]; then
  echo "$GRPO_MA_PYTHON"
  exit
fi
peers="${GRPO_MA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/grpo-ma}/peers"
if [ ! -e "$peers/ready-2" ]; then
  echo "Installing Transformers, PEFT and TRL into $peers, once (6 GB)." >&2
  "${PYTHON:-python3}" -m venv "$peers" >&2
  "$peers/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile torch==2.14.1 transformers==5.27.1 peft==0.22.0 trl==1.21.0 pillow torchvision pycocotools scipy tensorboard >&2
  touch "$peers/ready-2"
fi
echo "$peers/bin/python"

#!/usr/bin/env bash
# Trains a small EAGLE-3 head for SmolLM2-360M-Instruct. Run it again to resume; --help lists the options.
# A relative --output starts at the root of the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/heads/environment.sh
exec .venv-heads/bin/python scripts/heads/train.py "$@"

#!/usr/bin/env bash
# Remakes tests/fixtures/heads: tiny heads, and the logits that their authors' code gives for them.
# It needs the .venv that ./run.sh makes.
# SafeAILab's EAGLE-3 code has no release, so it is cloned; set EAGLE to use a checkout that you have.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/heads/environment.sh

if [ -z "${EAGLE:-}" ]; then
  EAGLE=.venv-heads/EAGLE
  [ -d "$EAGLE" ] || git clone --filter=blob:none https://github.com/SafeAILab/EAGLE "$EAGLE"
  git -C "$EAGLE" checkout --quiet cb7e0841fe0c206c6ed74a197ad5e2a1f13f5a2b
fi

# SpecForge would compile its norms.
export TORCHDYNAMO_DISABLE=1 LOGURU_LEVEL=ERROR
for module in targets eagle3 blocks qwen_mtp; do
  PYTHONPATH=$EAGLE .venv-heads/bin/python -m "scripts.heads.references.$module"
done
for module in extra_layer_mtp gemma4 check; do
  .venv/bin/python -m "scripts.heads.references.$module"
done

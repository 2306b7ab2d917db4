#!/usr/bin/env bash
# Installs what is missing and serves the page. Arguments go to the draftscope command.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
(cd "$root" && source scripts/setup.sh && set_up run -r requirements.txt)
# -P keeps an `app` in the caller's folder from being taken for ours.
PYTHONPATH="$root" exec "$root/.venv/bin/python" -P -m app "$@"

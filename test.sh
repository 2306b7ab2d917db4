#!/usr/bin/env bash
# Installs what is missing, then runs the linters and the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
source scripts/setup.sh
set_up test -e '.[dev]'
export PATH="$PWD/.venv/bin:$PATH"

if ! command -v npm >/dev/null; then
  echo "The JavaScript checks need Node.js 20 or later. Install it from nodejs.org." >&2
  exit 2
fi
[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund
if [ -z "${CHROMIUM:-}" ] && ! command -v chromium chromium-browser google-chrome >/dev/null; then
  if [ "$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; then :; else
    playwright install chromium
  fi
fi

ruff check .
ruff format --check .
mypy app
mypy app.py --follow-imports=skip
lint-imports
npm run --silent lint
pytest "$@"

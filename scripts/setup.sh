# Sourced by run.sh and test.sh. Makes .venv and installs into it, unless nothing has changed since last time.
# constraints.txt gives every version, so that no new release of a library or a linter can break a clone.
# Usage: set_up NAME PIP_ARGUMENTS...
set_up() {
  local stamp=".venv/.installed-$1" wanted
  shift
  if [ ! -x .venv/bin/pip ]; then  # a failed attempt leaves python without it
    if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "Draftscope needs Python 3.11 or later. Set PYTHON to one." >&2
      exit 2
    fi
    "${PYTHON:-python3}" -m venv --clear .venv
  fi
  wanted=$(cat constraints.txt requirements.txt pyproject.toml | cksum)
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    .venv/bin/python -m pip install --constraint constraints.txt "$@"
    echo "$wanted" >"$stamp"
  fi
}

#!/usr/bin/env bash
# Installs Draftscope in each of the ways that users do, in a new environment outside the checkout.
# Run ./test.sh first: this uses its tools. The git install takes the last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
check() { (cd "$root" && .venv/bin/python -m scripts.check_served "$@"); }
pip() { "$work/venv/bin/python" -m pip --quiet "$@"; }

"$root/.venv/bin/python" -m venv "$work/venv"
cd "$work"

echo "A Space: requirements.txt alone, away from the repository, then python app.py"
cp "$root/requirements.txt" .
pip install -r requirements.txt
git clone --quiet "$root" space
check "$work/space" "$work/venv/bin/python" app.py

"$root/.venv/bin/python" -m build --outdir dist space >build.log 2>&1 || { cat build.log; exit 1; }
mkdir -p user/app user/models  # a user's own folders of these names must not get in the way
for source in dist/*.whl "git+file://$root"; do
  echo "Installed from $source"
  pip install "$source"
  [ -z "$(find venv/lib/*/site-packages -maxdepth 1 -name app -o -maxdepth 1 -name models)" ]
  check "$work/user" "$work/venv/bin/draftscope"
  (
    cd user
    ../venv/bin/draftscope run --pair gpt2 --prompt "One, two," --max-new-tokens 4 --out trace.json >/dev/null
    ../venv/bin/draftscope export trace.json
    ../venv/bin/python -c "import draftscope; assert len(draftscope.load('trace.json').output_ids) == 4"
  )
  pip uninstall --yes draftscope
done

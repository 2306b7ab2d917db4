# Sourced from the root of the checkout. Makes or updates .venv-heads, which holds the packages that define
# the heads' formats. They need an older transformers than Draftscope does, so they cannot share its .venv.
heads_inputs=$(cat scripts/heads/requirements.txt scripts/heads/environment.sh | cksum)
if [ "$(cat .venv-heads/.installed 2>/dev/null)" != "$heads_inputs" ]; then
  "${PYTHON:-python3}" -m venv .venv-heads
  .venv-heads/bin/python -m pip install -r scripts/heads/requirements.txt
  # Their own pins conflict with each other, and bring in packages for images, audio and GPU serving.
  .venv-heads/bin/python -m pip install --no-deps \
    speculators==0.9.0 hs-connectors==0.9.0 dflash==0.1.0 specforge==0.2.0
  echo "$heads_inputs" >.venv-heads/.installed
fi

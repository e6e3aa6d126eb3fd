#!/bin/sh
# Install if need be, then run the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
installed() { [ -x .venv/bin/pytest ] && [ .venv/bin/ppl -nt pyproject.toml ] && [ .venv/bin/ppl -nt constraints.txt ]; }
installed || scripts/install.sh test
.venv/bin/pytest --numprocesses 2 --dist loadfile "$@"

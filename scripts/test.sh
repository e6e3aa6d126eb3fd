#!/bin/sh
# Install, then run the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
scripts/install.sh test
.venv/bin/pytest --numprocesses 2 --dist loadfile "$@"

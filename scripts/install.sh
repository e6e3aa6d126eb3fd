#!/bin/sh
# Install the package into .venv at the pinned versions. An argument names extras, as in "test,lint".
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".${1:+[$1]}"

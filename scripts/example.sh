#!/bin/sh
# Install, then audit a generated table. The report is audit/report.html.
set -eu
cd "$(dirname "$0")/.."
scripts/install.sh
.venv/bin/ppl example --out audit/example.csv
.venv/bin/ppl audit audit/example.csv --target response --out audit

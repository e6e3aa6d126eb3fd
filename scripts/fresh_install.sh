#!/bin/sh
# Install into a new environment outside the checkout, and run the example audit there.
# The argument is `wheel`, the default, for the pinned versions; `git`, for the newest; or `oldest`, for the
# declared lower bounds, on which some of the tests then run too. PYTHON chooses the interpreter.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
versions=${1:-wheel}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
"${PYTHON:-python3}" -m venv env
install="env/bin/pip --quiet --disable-pip-version-check install --no-compile"
case "$versions" in
git) $install "git+file://$root" ;;
wheel) $install --constraint "$root/constraints.txt" "$root" ;;
oldest)
    sed -n '/^dependencies/,/^]/s/^ *"\([^[>]*\).*>=\([0-9.]*\)",$/\1==\2/p' "$root/pyproject.toml" >oldest.txt
    $install --constraint oldest.txt "$root[test]"
    ;;
esac
test -f env/lib/*/site-packages/ppl_models/py.typed
export XDG_CACHE_HOME="$folder/cache"
env/bin/ppl example --out rows.csv
env/bin/ppl audit rows.csv --target response --out audit
test -s audit/report.html
if [ "$versions" = oldest ]; then
    cd "$root/tests"
    "$folder/env/bin/pytest" --quiet --numprocesses 2 --dist loadfile data runs/test_formats.py cli/test_fields.py
fi

#!/bin/sh
# Run each experiment's smoke budget, two at a time, and then the notebooks on what they wrote.
set -eu
cd "$(dirname "$0")/.."
PATH="$PWD/.venv/bin:$PATH"
PPL_RESULTS=$(mktemp -d)
export PPL_RESULTS
# These budgets are nearly all compilation, so they optimise less, and share the tests' cache.
XLA_FLAGS=$(python -c 'import runpy; print(runpy.run_path("tests/conftest.py")["XLA_FLAGS"])')
export XLA_FLAGS
export JAX_COMPILATION_CACHE_DIR="$PWD/.jax_cache" JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0.02
export OPENBLAS_NUM_THREADS=1
trap 'rm -r "$PPL_RESULTS"' EXIT
# The longest come first, and those on one line share a folder.
xargs -L 1 -P 2 sh -ec 'for name in "$0" "$@"; do
    python "workflows/$name.py" --budget smoke --out "$PPL_RESULTS/$0"
done' <<LIST
posterior_study
precipitation bayesian_optimisation
np_synthetic np_likelihood_bounds
uci
networks_and_processes
example_audit
slides_cnn
reference_suite
np_series
image_completion
temperature
in_between
expressiveness
depth
active_learning
LIST
jupyter execute analysis/*.ipynb

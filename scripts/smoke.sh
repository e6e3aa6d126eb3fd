#!/bin/sh
# Run each experiment's smoke budget, two at a time, and then the notebooks on what they wrote.
# Any arguments name experiments to leave out, each with the others on its line below.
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
each='for name in "$@"; do
    JAX_DISABLE_MOST_OPTIMIZATIONS=$0 python "workflows/$name.py" --budget smoke --out "$PPL_RESULTS/$1"
done'
# The longest come first, and those on one line share a folder. The first word says whether XLA skips most of its
# optimisations, which pays where the code hardly runs.
grep -vwF "$(printf '%s\n' "${@:-none}")" <<LIST | xargs -L 1 -P 2 sh -ec "$each"
false posterior_study
true precipitation bayesian_optimisation
true np_synthetic np_likelihood_bounds
true forecasting downscaling sensor_placement station_maps
false uci
false networks_and_processes
false notebook_runs
false example_audit
false slides_cnn
false reference_suite
true np_series
true image_completion
true temperature
false in_between
false expressiveness
false depth
false active_learning
LIST
jupyter execute analysis/*.ipynb

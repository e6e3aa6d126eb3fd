#!/bin/sh
# Check and measure a GPU: scripts/gpu.sh [tests|benchmarks|paper]... By default all three run, each for under ten minutes.
# Results go under RESULTS. The paper budgets of the workflows in PAPER go on at each call from where they stopped.
# PYTHON chooses the interpreter, and PEER_PYTHON one with PyTorch. REHEARSE=1 needs no card: it takes the
# smoke budgets, and the tests of virtual devices.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python} results=${RESULTS:-results/gpu}
export XLA_PYTHON_CLIENT_PREALLOCATE=false

if [ -n "${REHEARSE:-}" ]; then
    export JAX_PLATFORMS=cpu
    usual=smoke largest=smoke tests=tests/test_devices.py networks=attention device=cpu
else
    "$python" -c 'import jax; print(jax.devices("gpu")[0].device_kind)'
    usual=laptop largest=paper tests=tests networks=separable,unet,images device=gpu
fi

# Run Python until the part's time is up, and then interrupt it, so that it saves its progress.
in_time() {
    left=$((deadline - $(date +%s)))
    [ $left -gt 0 ] || return 124
    timeout --signal INT $left "$python" "$@"
}

[ $# -gt 0 ] || set -- tests benchmarks paper
for part; do
    deadline=$(($(date +%s) + 570))
    case $part in
    tests) in_time -m pytest --numprocesses logical --dist loadfile $tests ;;
    benchmarks)
        in_time workflows/benchmarks/accelerator.py --budget $usual --out "$results" --set device=$device
        in_time workflows/benchmarks/speed.py --budget $usual --out "$results" --set races=steps \
            --set networks=$networks --set repeats.usual=1 ${PEER_PYTHON:+--set peer_python="$PEER_PYTHON"}
        ;;
    paper)
        for name in ${PAPER:-np_synthetic image_completion}; do
            in_time "workflows/$name.py" --budget $largest --out "$results/$name"
        done
        ;;
    *) echo "There is no part called $part. Choose from tests, benchmarks and paper." >&2 && exit 2 ;;
    esac
done

#!/bin/sh
# The tests of the CUDA backend on this machine's GPU, and with --bench the comparison with PyTorch.
# `cargo xtask test --backend cuda` runs it, and `cargo xtask pack` packs it with what it needs.
set -eu
cd "$(dirname "$0")/.."
PYTHON=${PYTHON:-python3}
KERNEL_TESTS=${KERNEL_TESTS:-./kernel-tests}
export PYTHONPATH="$PWD/site${PYTHONPATH:+:$PYTHONPATH}" OARLOCK_TEST_GPU=hardware

wheels=$("$PYTHON" -c 'import glob, sys; print(":".join(f for s in sys.path for f in glob.glob(s + "/nvidia/*/lib")))')
export OARLOCK_CUDA_PATH="${OARLOCK_CUDA_PATH:+$OARLOCK_CUDA_PATH:}$wheels"

"$PYTHON" -m oarlock devices
"$KERNEL_TESTS" gpu:: --include-ignored --skip every_kernel_compiles
OARLOCK_CUDA_WITHOUT=cublaslt,cudnn "$KERNEL_TESTS" gpu:: --include-ignored --skip every_kernel_compiles
"$PYTHON" -m pytest -p no:cacheprovider -k gpu
if [ "${1:-}" = --bench ]; then "$PYTHON" bench/gpu.py; fi

#!/bin/sh
# Usage: build.sh SOURCE OUTPUT [nvcc options]
# Links with the cuBLAS in $CUBLAS_HOME, or else the toolkit's, or else that of python3's nvidia-cublas wheel.
set -eu
source=$1 output=$2
shift 2
tools=${GPUWHY_TOOLS:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/gpuwhy/tools}
PATH=$PATH:${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}/bin:/usr/local/cuda/bin:$tools/bin
nvcc=$(command -v nvcc) || { echo 'nvcc was not found; run `gpuwhy tools install nvcc`' >&2; exit 1; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

home=${CUBLAS_HOME:-}
echo '#include <cublas_v2.h>' >"$scratch/probe.cpp"
if [ -z "$home" ] && "$nvcc" -E "$scratch/probe.cpp" >/dev/null 2>&1; then
  toolkit=$(dirname "$(dirname "$(readlink -f "$nvcc")")")
  set -- "$@" -lcublas -Xlinker "-rpath=$toolkit/lib64:$toolkit/lib"
else
  [ -n "$home" ] || home=$(python3 -c '
import pathlib, sys
found = (h for entry in sys.path if entry for h in pathlib.Path(entry).glob("nvidia/*/include/cublas_v2.h"))
print(next((h.parents[1] for h in found), ""))' || true)
  if [ ! -f "$home/include/cublas_v2.h" ]; then
    echo 'cuBLAS was not found; run `pip install nvidia-cublas`, or set CUBLAS_HOME to its folder' >&2
    exit 1
  fi
  # A wheel's folder also holds CUDA's own headers, which must not hide the compiler's.
  ln -s "$home"/include/cublas*.h "$scratch"
  for library in "$home"/lib*/libcublas.so*; do :; done
  set -- "$@" -I"$scratch" -Xlinker "$library" -Xlinker "-rpath=$(dirname "$library")"
fi
"$nvcc" -std=c++17 -O3 -lineinfo -I"$GPUWHY_INCLUDE" "$source" -o "$output" "$@"

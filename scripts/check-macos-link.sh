#!/usr/bin/env bash
# On Linux, compiles and links the engine against PyTorch's wheel for Apple silicon. It runs nothing, and keeps nothing:
# Zig links a C++ library of its own, so modules for users are built on a Mac.
# It needs ZIG (pip install ziglang has one) and LLVM's nm and objdump.
set -euo pipefail
cd "$(dirname "$0")/.."
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT

cat >"$work/c++" <<END
#!/bin/sh
exec "${ZIG:-zig}" c++ -target aarch64-macos.14.0 -g0 "\$@"
END
chmod +x "$work/c++"
npm run --silent build
cp -r dist native scripts package.json "$work"
ln -s "$PWD/node_modules" "$work"
CXX="$work/c++" GRPO_MA_CACHE="$work/cache" node "$work/scripts/prebuild.mjs" darwin-arm64

# The link lets any symbol wait until the module is loaded. Only Node's own and those of the wheel's OpenMP may.
llvm-nm --defined-only --extern-only --just-symbol-name "$work"/cache/*/torch/lib/libomp.dylib >"$work/openmp"
for module in "$work"/prebuilt/darwin-arm64/*.node; do
  llvm-objdump --macho --bind --lazy-bind "$module" >"$work/bound"
  awk '/ flat-namespace / { print $NF }' "$work/bound" | sort -u >"$work/waiting"
  # An empty list would mean that the table was misread.
  grep -q '^_napi_' "$work/waiting"
  if grep -v '^_napi_' "$work/waiting" | grep -vxFf "$work/openmp"; then
    echo "Nothing defines these symbols of $(basename "$module")." >&2 && exit 1
  fi
  echo "$(basename "$module") links. $(grep -cE ' lib(torch_cpu|c10) ' "$work/bound") bindings are to libtorch," \
    "and $(wc -l <"$work/waiting") symbols come from Node and OpenMP."
done

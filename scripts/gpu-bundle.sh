#!/usr/bin/env bash
# `npm run gpu:bundle`: packs this Node, dist/ and the packages that `npm run gpu` needs, for a machine with no Node and no network.
set -euo pipefail
cd "$(dirname "$0")/.."
MOST_MIB=54
bundle=.gpu/bundle.tar.xz

if [ "$(node -p 'process.platform === "linux" && !process.config.variables.node_shared')" != true ]; then
  echo "The bundle takes along the Node that packs it, so use Linux and a Node in one file, such as those of nodejs.org." >&2
  exit 1
fi
mkdir -p .gpu/bin .gpu/cache
rm -f "$bundle"
strip -o .gpu/bin/node "$(node -p process.execPath)"
cat >.gpu/run <<'SCRIPT'
#!/bin/sh
# Takes the arguments of `npm run gpu`. The modules that it compiles are kept in .gpu/cache.
cd "$(dirname "$0")/.." || exit
export PATH="$PWD/.gpu/bin:$PATH" GRPO_MA_CACHE="${GRPO_MA_CACHE:-$PWD/.gpu/cache}"
exec node_modules/.bin/jiti scripts/gpu.ts "$@"
SCRIPT
chmod +x .gpu/run

# The library's own packages and the test runner's. The checks simulate nothing, and compile no CSS.
packages() {
  npm query '.prod, #vitest, #vitest *, #fast-check, #fast-check *' |
    node -p 'JSON.parse(fs.readFileSync(0)).map(({ location }) => location).join("\n")' |
    grep -E '^node_modules/(@[^/]+/)?[^/]+$' | grep -Ev '/(@mujoco/|@types/|lightningcss)' | sort -u
}
unused=('*.map' '*.d.ts' '*.d.mts' '*.d.cts' 'node_modules/mathjs/lib/cjs' 'node_modules/mathjs/lib/esm')
echo "Packing $bundle, which takes a few minutes."
{ printf '%s\n' .gpu/{run,bin,cache} dist node_modules/.bin/{jiti,vitest}; packages; } |
  tar --create --owner=0 --group=0 --sort=name "${unused[@]/#/--exclude=}" --files-from=- |
  xz --threads=1 --x86 --lzma2=preset=6,dict=64MiB >"$bundle.partial"

bytes=$(wc -c <"$bundle.partial")
if [ "$bytes" -ge $((MOST_MIB << 20)) ]; then
  echo "$bundle.partial has $bytes bytes, and must stay under $MOST_MIB MiB. Leave more out in $0." >&2
  exit 1
fi
mv "$bundle.partial" "$bundle"
echo "$bundle has $bytes bytes. In a checkout of this commit, run: tar -xf $bundle && .gpu/run"

# Builds the native modules on each platform, packs them into one file, and tests that file on each. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # The modules need the C library that they were built with, so these are the oldest runners.
        include:
          - { platform: linux-x64, runner: ubuntu-22.04, compiler: g++-12, flags: --cuda }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm, compiler: g++-12, flags: --cuda }
          - { platform: darwin-arm64, runner: macos-15, compiler: c++, flags: "" }
    runs-on: ${{ matrix.runner }}
    env:
      CXX: ${{ matrix.compiler }}
      GRPO_MA_TEST_PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - if: runner.os == 'Linux'
        run: sudo apt-get update -q && sudo apt-get install -qy g++-12
      - run: npm ci --include=dev
      - run: node scripts/prebuild.mjs ${{ matrix.flags }}
      - run: npx vitest run --project 'quick*' test/engine/runtime test/model test/rollout test/objective test/export
      - uses: actions/upload-artifact@v4
        with:
          name: prebuilt-${{ matrix.platform }}
          path: prebuilt/

  cross:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: sudo apt-get update -q && sudo apt-get install -qy g++-aarch64-linux-gnu qemu-user llvm
      - run: npm ci --include=dev
      - run: bash scripts/check-arm.sh
      - run: pip install --target "$RUNNER_TEMP/zig" ziglang==0.17.1
      - run: ZIG="$RUNNER_TEMP/zig/ziglang/zig" bash scripts/check-macos-link.sh

  pack:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/download-artifact@v4
        with:
          pattern: prebuilt-*
          merge-multiple: true
          path: prebuilt/
      - run: npm ci --include=dev
      - run: npm pack --ignore-scripts
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: "*.tgz"

  install:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/download-artifact@v4
        with:
          name: package
      - run: bash scripts/check-node-alone.sh ./*.tgz

# Builds the packages and the manual for a tag, and attaches them to a draft release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  packages:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup default 1.100
      - run: pip install -r tools/requirements.txt
      - if: runner.os == 'Linux'
        run: tools/build_packages.sh
      - if: runner.os != 'Linux'
        run: maturin build --release --locked --out dist
      - name: Run the wheel
        working-directory: dist
        run: |
          pip install ./*.whl
          ingraft doctor
          ingraft audit --out "$RUNNER_TEMP/audit"
          ingraft run "$RUNNER_TEMP/audit/evade-targeted/result.json" --out "$RUNNER_TEMP/repeated"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          # Only one job hands on the source distribution.
          path: dist/*${{ matrix.runner != 'ubuntu-24.04' && '.whl' || '' }}

  release:
    if: github.ref_type == 'tag'
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: cargo install --locked mdbook
      - run: mdbook build docs && tar -C target -czf dist/manual.tar.gz manual
      - run: gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md dist/*
        env:
          GH_TOKEN: ${{ github.token }}

name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # The scripts install Debian 12's packages by name.
    container:
      image: python:3.11-bookworm
      # The sanitizers turn address randomisation off, which the default profile forbids.
      options: --security-opt seccomp=unconfined
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Install the CUDA toolkit
        run: |
          curl -fsSL -o /tmp/keyring.deb https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i /tmp/keyring.deb
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends \
            cuda-nvcc-13-0 cuda-cudart-dev-13-0 libcublas-dev-13-0 libcusparse-dev-13-0
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/voxact/tidy
          key: test-${{ github.sha }}
          restore-keys: test-
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1"
      - uses: actions/upload-artifact@v4
        with:
          name: manual
          path: build/site

  wheel:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        cuda: [12, 13]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/wheel ${{ matrix.cuda }}
      - name: Train, export and label with the installed wheel
        run: scripts/check_install dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-cuda-${{ matrix.cuda }}
          path: dist/*.whl
          if-no-files-found: error

# Shared by the scripts beside it: set-up, and the build.
#
#   VOXACT_VENV   the virtual environment (default: .venv)
#   PYTHON        the Python to make it from (default: python3); its torch is used if it has one
#   CUDAARCHS     the GPU architectures (default: this machine's GPU, or sm_90a if it has none)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VOXACT_VENV:-$root/.venv}
export VOXACT_VENV=$venv
python=${PYTHON:-python3}
bin=$root/build/dev/bin
export PYTHONPATH=$root/python_bindings:$root${PYTHONPATH:+:$PYTHONPATH}
export CCACHE_BASEDIR=$root

say() { printf '\n== %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }

# Installs the Debian packages that are missing. Where it cannot, pip and CMake stand in for most.
install_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  { "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"; } >/dev/null ||
    echo "They could not be installed; going on without them." >&2
}

# Installs the Python requirements that are missing.
install_requirements() {
  "$python" -m pip install -q --no-index "$@" >/dev/null 2>&1 && return
  say "Installing $*"
  "$python" -m pip install -q "$@"
}

# Debian 13 and Ubuntu have a package. Elsewhere it comes from conda-forge.
install_laszip() {
  if [[ -e $venv/lib/liblaszip.so.8 || $(PATH=$PATH:/sbin ldconfig -p) == *liblaszip.so.8* ]]; then
    return
  elif apt-cache show liblaszip8 >/dev/null 2>&1; then
    install_packages liblaszip8
  elif command -v micromamba >/dev/null && conda_environment "$venv/laszip" laszip=3; then
    cp "$venv/laszip/lib/liblaszip.so.8" "$venv/lib"
  else
    echo "LASzip could not be installed, so LAZ files will be refused. It needs micromamba here." >&2
  fi
}

# What only the tests need.
install_test_requirements() {
  install_requirements pytest hypothesis safetensors laspy lazrs plyfile 'dask[distributed]'
}

make_venv() {
  if [[ ! -x $venv/bin/pip ]]; then
    "$python" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' || die "set PYTHON to Python 3.10 or later"
    say "Making $venv"
    "$python" -m venv "$venv"
    # A path file reaches a torch in another virtual environment too, as system packages would not.
    local torch_site
    if torch_site=$("$python" -c 'import pathlib, torch; assert torch.__version__ >= "2.10"
print(pathlib.Path(torch.__file__).parents[1])' 2>/dev/null); then
      echo "$torch_site" >"$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
    fi
  fi
  python=$venv/bin/python
  export PATH=$venv/bin:$PATH
}

set_up() {
  install_packages g++ ninja-build ccache libhwy-dev libgtest-dev libgmock-dev \
    libcli11-dev nlohmann-json3-dev libstb-dev zlib1g-dev
  make_venv
  # The last torch on PyPI for CUDA 12 is 2.10, and the build needs the toolkit's major version.
  local torch='torch>=2.10'
  if [[ $("${CUDA_HOME:+$CUDA_HOME/bin/}nvcc" --version 2>/dev/null) == *'release 12.'* ]] &&
    ! "$python" -m pip show -q torch 2>/dev/null; then
    torch='torch==2.10.*'
  fi
  install_requirements "$torch" numpy tqdm
  install_laszip
  local cmake_version
  cmake_version=$(cmake --version 2>/dev/null | awk 'NR == 1 { print $3 }') || true
  printf '3.25\n%s\n' "$cmake_version" | sort -CV || install_requirements 'cmake>=3.25'
  command -v ninja >/dev/null || install_requirements ninja
}

# conda_environment FOLDER PACKAGE...: made again if the packages change.
conda_environment() {
  [[ $(cat "$1/packages" 2>/dev/null) == "${*:2}" ]] && return
  command -v micromamba >/dev/null || die "this needs micromamba: https://mamba.readthedocs.io"
  say "Installing ${*:2}"
  rm -rf "$1"
  micromamba create -q -y -p "$1" -c conda-forge "${@:2}" >/dev/null &&
    echo "${*:2}" >"$1/packages"
}

# apt-get with its lists in the working folder, so that the system's packages stay as they are.
private_apt() {
  mkdir -p lists/partial
  apt-get -qq -oAPT::Sandbox::User="$(id -un)" -oDir::State::Lists="$PWD/lists" -oDir::Cache="$PWD" \
    -oDir::State::status=/dev/null "$@"
}

ccache_path() { command -v ccache || true; }

gpu_architectures() {
  local found
  found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^[0-9]+\.[0-9]$' |
    tr -d . | sort -u | sed 's/^90$/90a/; s/$/-real/' | paste -sd ';') || true
  echo "${CUDAARCHS:-${found:-90a-real}}"
}

# Lets the package in the source tree load the libraries in $bin.
link_libraries() { ln -sfn "$bin" "$root/python_bindings/voxact/lib"; }

# Builds the given targets, or all. CMAKE_ARGS holds further options.
build() {
  local launcher options
  launcher=$(ccache_path)
  read -ra options <<<"${CMAKE_ARGS:-}"
  say "Building"
  cmake -S "$root" -B "$root/build/dev" -G Ninja --no-warn-unused-cli \
    -DPython_EXECUTABLE="$(command -v "$python")" -DCMAKE_CUDA_ARCHITECTURES="$(gpu_architectures)" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$launcher" -DCMAKE_CUDA_COMPILER_LAUNCHER="$launcher" \
    -DVOXACT_FETCH=ON -DVOXACT_TORCH=ON -DVOXACT_TESTS=ON -DVOXACT_BENCHMARKS=ON "${options[@]}" |
    sed -n 's/^-- Voxact/Voxact/p' >&2
  cmake --build "$root/build/dev" --target "${@:-all}" >&2
  link_libraries
}

# build_sanitized FOLDER SANITIZERS TARGET...: for the CPU only, and with no torch.
build_sanitized() {
  say "Building with $2"
  cmake -S "$root" -B "$1" -G Ninja -DCMAKE_BUILD_TYPE=None -DVOXACT_SANITIZE="$2" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$(ccache_path)" \
    -DVOXACT_CUDA=OFF -DVOXACT_COMMAND=OFF -DVOXACT_TESTS=ON >/dev/null
  cmake --build "$1" --target "${@:3}" >&2
}

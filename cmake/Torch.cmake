# Sets torch_include and torch_lib, and checks that this torch suits the build.
# Torch's own CMake package would pull in its CUDA set-up. The stable ABI needs only the headers.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(describe_torch "import importlib.util, pathlib, runpy
home = pathlib.Path(importlib.util.find_spec('torch').origin).parent
about = runpy.run_path(home / 'version.py')
real = (home / 'lib/libtorch_cpu.so').resolve().parent.parent
print(about['__version__'], about['cuda'] or 'none', home, real, sep=';', end='')")
# With -E, Python sees the packages that pip hides from a build. See pip_backend.py.
foreach(flag "" -E)
  execute_process(COMMAND ${Python_EXECUTABLE} ${flag} -c "${describe_torch}"
    OUTPUT_VARIABLE torch_prefixes ERROR_QUIET)
  if(torch_prefixes)
    break()
  endif()
endforeach()
if(NOT torch_prefixes)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Install it with: pip install 'torch>=2.10'")
endif()
list(POP_FRONT torch_prefixes torch_version torch_cuda)
if(torch_version VERSION_LESS 2.10)
  message(FATAL_ERROR "Voxact needs torch 2.10 or later, not ${torch_version}.")
endif()

string(REGEX MATCH "^[0-9]+" torch_cuda_major ${torch_cuda})
if(VOXACT_MATCH_TORCH AND VOXACT_HAS_CUDA AND torch_cuda_major
   AND NOT CMAKE_CUDA_COMPILER_VERSION MATCHES "^${torch_cuda_major}\\.")
  message(FATAL_ERROR
    "The CUDA toolkit does not suit the installed torch: ${CMAKE_CUDA_COMPILER} is CUDA "
    "${CMAKE_CUDA_COMPILER_VERSION}, but torch ${torch_version} is built for CUDA ${torch_cuda}. "
    "Voxact uses torch's cuBLAS, cuSPARSE and driver, so the major versions must agree. Set CUDA_HOME "
    "to a toolkit of CUDA ${torch_cuda_major}, or install a torch for this toolkit. If the build will "
    "run with another torch, pass -DVOXACT_MATCH_TORCH=OFF.")
endif()

find_path(torch_include torch/csrc/stable/library.h HINTS ${torch_prefixes} PATH_SUFFIXES include REQUIRED NO_CACHE)
find_path(torch_lib libtorch_cpu.so HINTS ${torch_prefixes} PATH_SUFFIXES lib REQUIRED NO_CACHE)

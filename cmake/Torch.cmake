# Sets torch_include and torch_lib.
# Torch's own CMake package would pull in its CUDA set-up. The stable ABI needs only the headers.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sys, pathlib, torch
assert torch.__version__ >= '2.10', f'Voxact needs torch 2.10 or later, not {torch.__version__}'
home = pathlib.Path(torch.__file__).parent
print(home, (home / 'lib/libtorch_cpu.so').resolve().parent.parent, sep=';', end='')"
  OUTPUT_VARIABLE torch_prefixes COMMAND_ERROR_IS_FATAL ANY)
find_path(torch_include torch/csrc/stable/library.h HINTS ${torch_prefixes} PATH_SUFFIXES include REQUIRED NO_CACHE)
find_path(torch_lib libtorch_cpu.so HINTS ${torch_prefixes} PATH_SUFFIXES lib REQUIRED NO_CACHE)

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

add_library(voxact_torch MODULE
  conv_norm_op.cpp convolution_ops.cpp coordinate_ops.cpp index_ops.cpp kernel_map_ops.cpp
  norm_ops.cpp options.cpp pool_ops.cpp registry.cpp tensors.cpp)
target_include_directories(voxact_torch SYSTEM PRIVATE ${torch_include})
target_compile_definitions(voxact_torch PRIVATE USE_CUDA TORCH_TARGET_VERSION=0x020a000000000000)
target_link_directories(voxact_torch PRIVATE ${torch_lib})
target_link_libraries(voxact_torch PRIVATE voxact -Wl,--no-as-needed torch torch_cpu)
target_link_options(voxact_torch PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

install(TARGETS voxact voxact_torch LIBRARY DESTINATION voxact/lib COMPONENT python)
install(FILES ${VOXACT_BUNDLED_LIBRARIES} DESTINATION voxact/lib COMPONENT python)

add_library(voxact_torch MODULE
  convolution_ops.cpp coordinate_ops.cpp file_ops.cpp index_ops.cpp
  kernel_map_ops.cpp norm_ops.cpp options.cpp pool_ops.cpp registry.cpp tensors.cpp)
target_include_directories(voxact_torch PRIVATE ..)
target_include_directories(voxact_torch SYSTEM PRIVATE ${torch_include})
target_compile_definitions(voxact_torch PRIVATE USE_CUDA TORCH_TARGET_VERSION=0x020a000000000000)
target_link_directories(voxact_torch PRIVATE ${torch_lib})
target_link_libraries(voxact_torch PRIVATE voxact -Wl,--no-as-needed torch torch_cpu)
target_link_options(voxact_torch PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

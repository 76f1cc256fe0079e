cmake_minimum_required(VERSION 3.25)
project(voxact VERSION 0.1.0 LANGUAGES CXX)

set(VOXACT_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (if there is a toolkit), ON or OFF")
option(VOXACT_COMMAND "Build the voxact command" ${PROJECT_IS_TOP_LEVEL})
option(VOXACT_TORCH "Build the PyTorch binding" OFF)
option(VOXACT_TESTS "Build the C++ tests and the example" OFF)
option(VOXACT_BENCHMARKS "Build the tile sweep" OFF)
option(VOXACT_FETCH "Download dependencies that are not installed" ON)
option(VOXACT_WERROR "Treat the compilers' warnings as errors" OFF)
set(VOXACT_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, in a CPU-only build")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Libraries and programs lie side by side with what they load, so the folder can be moved.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $ORIGIN)

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;$<$<BOOL:${VOXACT_WERROR}>:-Werror>>"
  "$<$<COMPILE_LANGUAGE:CUDA>:$<$<BOOL:${VOXACT_WERROR}>:-Werror=all-warnings>>")

if(VOXACT_SANITIZE)
  add_compile_options(-fsanitize=${VOXACT_SANITIZE} -fno-sanitize-recover=all -O1 -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${VOXACT_SANITIZE})
endif()

include(GNUInstallDirs)
include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)

# The engine with its internals in reach, for the shared library, the tests and the tile sweep.
add_library(voxact_engine STATIC
  src/core/backend.cpp
  src/core/checks.cpp
  src/core/group_by_key.cpp
  src/core/recording.cpp
  src/cpu/backend.cpp
  src/cpu/convolution.cpp
  src/cpu/feature_steps.cpp
  src/cpu/outer_products.cpp
  src/cpu/panel_kernel.cpp
  src/cpu/plain_algebra.cpp
  src/cpu/steps.cpp
  src/cpu/threads.cpp
  src/io/cells.cpp
  src/io/cloud_file.cpp
  src/io/fields.cpp
  src/io/file.cpp
  src/io/floats.cpp
  src/io/las.cpp
  src/io/lines.cpp
  src/io/lzf.cpp
  src/io/npy.cpp
  src/io/pcd.cpp
  src/io/ply.cpp
  src/io/preamble.cpp
  src/io/records.cpp
  src/io/text.cpp
  src/maps/checked_links.cpp
  src/maps/checked_map.cpp
  src/maps/cloud.cpp
  src/maps/coordinate_map.cpp
  src/maps/derived_sites.cpp
  src/maps/faults.cpp
  src/maps/geometry.cpp
  src/maps/index_map.cpp
  src/maps/kernel_map.cpp
  src/maps/pair_lists.cpp
  src/maps/raw_map.cpp
  src/maps/relations.cpp
  src/maps/site_set.cpp
  src/maps/verify.cpp
  src/ops/conv_plan.cpp
  src/ops/convolution.cpp
  src/ops/copy.cpp
  src/ops/direct.cpp
  src/ops/epilogue.cpp
  src/ops/fallback.cpp
  src/ops/normalization.cpp
  src/ops/pool.cpp
  src/ops/reduce_points.cpp
  src/ops/sparse_product.cpp
  src/ops/voxelize.cpp
  src/ops/weight_gradient.cpp
  src/runtime/cloud_input.cpp
  src/runtime/constants.cpp
  src/runtime/executor.cpp
  src/runtime/functions.cpp
  src/runtime/fuse.cpp
  src/runtime/graph.cpp
  src/runtime/memory_plan.cpp
  src/runtime/model.cpp
  src/runtime/passes.cpp
  src/runtime/run_maps.cpp
  src/runtime/safetensors.cpp
  src/runtime/self_test.cpp
  src/runtime/session.cpp
  src/runtime/staged_input.cpp)
target_include_directories(voxact_engine PUBLIC include src)
target_link_libraries(voxact_engine PRIVATE hwy::hwy nlohmann_json::nlohmann_json Threads::Threads)
if(VOXACT_HAS_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(voxact_engine PRIVATE src/core/no_cuda.cpp)
endif()

add_library(voxact SHARED src/core/build_info.cpp)
add_library(voxact::voxact ALIAS voxact)
target_include_directories(voxact PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(voxact PRIVATE VOXACT_VERSION="${PROJECT_VERSION}")
target_compile_features(voxact PUBLIC cxx_std_20)
target_link_libraries(voxact PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,voxact_engine>)
target_link_options(voxact PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

if(VOXACT_COMMAND)
  add_subdirectory(src/cli)
endif()
if(VOXACT_TORCH)
  include(cmake/Torch.cmake)
  add_subdirectory(src/torch)
endif()
if(VOXACT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(VOXACT_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
include(cmake/Install.cmake)

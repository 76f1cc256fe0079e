voxact_require(GTest google/googletest v1.15.2)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(voxact_test_support STATIC ${sources})
target_include_directories(voxact_test_support PUBLIC .)
target_link_libraries(voxact_test_support PUBLIC voxact_engine GTest::gmock GTest::gtest_main)
# The tests' own code does little work, and compiles twice as fast this way.
if(VOXACT_SANITIZE)
  target_compile_options(voxact_test_support PUBLIC -O0)
else()
  target_compile_options(voxact_test_support PUBLIC -O1)
endif()

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp io/*.cpp maps/*.cpp ops/*.cpp runtime/*.cpp)
add_executable(voxact_tests ${sources} sanitizers_test.cpp)
target_link_libraries(voxact_tests PRIVATE voxact_test_support)
set_source_files_properties(sanitizers_test.cpp PROPERTIES COMPILE_DEFINITIONS VOXACT_SANITIZE="${VOXACT_SANITIZE}")
add_test(NAME voxact_tests COMMAND voxact_tests)

if(VOXACT_HAS_CUDA)
  target_sources(voxact_tests PRIVATE cuda/cublas_writes.cpp cuda/every_kernel.cpp cuda/streams_test.cpp)
  target_link_options(voxact_tests PRIVATE
    LINKER:--wrap=__cudaRegisterFunction,--wrap=cudaLaunchKernel,--wrap=cudaGraphAddKernelNode
    LINKER:--wrap=_ZN6voxact6detail3gpu20multiply_with_cublasERKNS0_13MatrixProductERNS0_7BackendE)
  add_executable(voxact_planted_faults cuda/planted_faults.cu)
  target_link_libraries(voxact_planted_faults PRIVATE ${VOXACT_CUDART} ${CMAKE_DL_LIBS} rt Threads::Threads)
  target_include_directories(voxact_test_support SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

  add_executable(voxact_guard_tests cuda/device_guard_test.cpp cuda/two_gpus.cpp)
  target_link_libraries(voxact_guard_tests PRIVATE voxact_test_support)
  file(READ cuda/two_gpus.cpp stand_in)
  string(REGEX MATCHALL "__wrap_[A-Za-z0-9_]+" wrapped "${stand_in}")
  list(TRANSFORM wrapped REPLACE "^__wrap_" "LINKER:--wrap=")
  target_link_options(voxact_guard_tests PRIVATE ${wrapped})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cuda/two_gpus.cpp)
  set_target_properties(voxact_guard_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests INSTALL_RPATH $ORIGIN/../bin)
  add_test(NAME voxact_guard_tests COMMAND voxact_guard_tests)
endif()
add_subdirectory(fuzz)

# The example sees only the public headers and the shared library.
add_executable(voxact_example ../examples/convolve.cpp)
target_link_libraries(voxact_example PRIVATE voxact::voxact)
# The tests build this one against an installed copy. It is here for the linters.
add_library(voxact_segment_example OBJECT ../examples/segment/segment.cpp)
target_link_libraries(voxact_segment_example PRIVATE voxact::voxact)
add_executable(voxact_detect_example ../examples/detect/detect.cpp)
target_link_libraries(voxact_detect_example PRIVATE voxact::voxact)
add_test(NAME voxact_example COMMAND voxact_example)
set_tests_properties(voxact_example PROPERTIES PASS_REGULAR_EXPRESSION "11 11 100")

if(VOXACT_TORCH)
  add_library(voxact_libtorch INTERFACE)
  target_include_directories(voxact_libtorch SYSTEM INTERFACE
    ${torch_include} ${torch_include}/torch/csrc/api/include)
  # In conda's torch these are links, and what they need lies beside the files themselves.
  file(REAL_PATH ${torch_lib}/libtorch_cpu.so torch_cpu_file)
  cmake_path(GET torch_cpu_file PARENT_PATH torch_real_lib)
  target_link_directories(voxact_libtorch INTERFACE ${torch_real_lib})
  target_link_libraries(voxact_libtorch INTERFACE voxact::voxact torch_cpu c10)
  target_link_options(voxact_libtorch INTERFACE LINKER:-rpath,${torch_real_lib})
  target_compile_options(voxact_libtorch INTERFACE -O0)
  # Unlike the binding, these fit only the torch that they were built with, so they stay out of bin.
  add_executable(voxact_libtorch_example ../examples/libtorch/train.cpp)
  add_executable(voxact_libtorch_tests libtorch/modules_test.cpp)
  target_link_libraries(voxact_libtorch_example PRIVATE voxact_libtorch)
  target_link_libraries(voxact_libtorch_tests PRIVATE voxact_libtorch GTest::gmock GTest::gtest_main)
  set_target_properties(voxact_libtorch_example voxact_libtorch_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libtorch INSTALL_RPATH $ORIGIN/../bin)
endif()

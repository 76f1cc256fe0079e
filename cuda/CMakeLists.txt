string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
string(REPLACE "-real" "" architectures "${architectures}")
if(architectures MATCHES "90a")
  set(has_sm90a 1)
else()
  set(has_sm90a 0)
endif()

function(voxact_add_cuda_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE . ../include ../src)
  target_include_directories(${name} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(${name} PRIVATE
    THRUST_CUB_WRAPPED_NAMESPACE=voxact_private CCCL_DISABLE_NVTX NVTX_DISABLE
    VOXACT_CUDA_ARCHITECTURES="${architectures}" VOXACT_HAS_SM90A=${has_sm90a})
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  target_sources(voxact_engine PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp *.cu)
set(hopper_sources
  conv/outer_wgmma.cu conv/persistent.cu conv/split_weights.cu conv/tensor_map.cpp conv/wgmma.cu)
list(REMOVE_ITEM sources ${hopper_sources})
voxact_add_cuda_objects(voxact_cuda ${sources})
if(has_sm90a)
  voxact_add_cuda_objects(voxact_hopper ${hopper_sources})
  set_target_properties(voxact_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
endif()

# The runtime is static, and cuBLAS and cuSPARSE load on first use, so the build needs no GPU and
# no toolkit to run on the CPU.
find_library(VOXACT_CUDART cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
target_link_libraries(voxact_engine PRIVATE ${VOXACT_CUDART} ${CMAKE_DL_LIBS} rt)

# Decides whether the CUDA back end is built, and sets VOXACT_HAS_CUDA.
set(VOXACT_HAS_CUDA OFF)
if(NOT VOXACT_CUDA)
  message(STATUS "Voxact: CPU-only build, because VOXACT_CUDA is OFF")
  return()
endif()

find_program(VOXACT_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
find_program(VOXACT_NVIDIA_SMI nvidia-smi)
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  if(VOXACT_NVCC)
    # nvcc finds its own parts relative to the path it is called by.
    file(REAL_PATH ${VOXACT_NVCC} nvcc)
    set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "The CUDA compiler")
  elseif(VOXACT_CUDA STREQUAL "AUTO" AND NOT VOXACT_NVIDIA_SMI)
    message(WARNING "Voxact: CPU-only build, because no CUDA toolkit (nvcc) was found. "
                    "Pass -DVOXACT_CUDA=OFF if that is what you want.")
    return()
  else()
    # pip hides warnings, so a machine with a GPU driver has to ask for a CPU-only build.
    message(FATAL_ERROR "VOXACT_CUDA is ON or there is an NVIDIA driver, but no CUDA toolkit (nvcc) was found. "
                        "Set CUDA_HOME, or pass -DVOXACT_CUDA=OFF for a CPU-only build.")
  endif()
endif()

# sm_90a code runs only on Hopper, so later cards get sm_80's PTX, unless they are in this machine.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90a-real)
  if(VOXACT_NVIDIA_SMI AND CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${VOXACT_NVIDIA_SMI} --query-gpu=compute_cap --format=csv,noheader
      OUTPUT_VARIABLE cards ERROR_QUIET)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
    string(REPLACE "." "" cards "${cards}")
    string(REGEX MATCHALL "[0-9][0-9][0-9]" cards "${cards}")
    list(REMOVE_DUPLICATES cards)
    foreach(card ${cards})
      if(known MATCHES "sm_${card}\n")
        list(APPEND CMAKE_CUDA_ARCHITECTURES ${card}-real)
      endif()
    endforeach()
  endif()
endif()
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # Debian 12's CMake is one patch release too old to know this flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

set(VOXACT_HAS_CUDA ON)
message(STATUS "Voxact: CUDA ${CMAKE_CUDA_COMPILER_VERSION}, architectures ${CMAKE_CUDA_ARCHITECTURES}")

# Each dependency comes from the system if it is there, and else from a pinned release.
include(FetchContent)
find_package(Threads REQUIRED)
find_package(Iconv REQUIRED GLOBAL)

function(voxact_fetch package repository tag)
  string(TOUPPER FETCHCONTENT_SOURCE_DIR_${package} source)
  if(${source})
    message(STATUS "Voxact: building ${package} from ${${source}}")
  elseif(VOXACT_FETCH)
    message(STATUS "Voxact: ${package} is not installed; fetching ${tag}")
  else()
    message(FATAL_ERROR "${package} is not installed, and VOXACT_FETCH is OFF. "
                        "Install it, or pass -D${source}=FOLDER with a copy of ${repository}.")
  endif()
  # Our warning flags are not for other projects' code.
  get_directory_property(options COMPILE_OPTIONS)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
  FetchContent_Declare(${package} URL https://github.com/${repository}/archive/${tag}.tar.gz SYSTEM)
  FetchContent_MakeAvailable(${package})
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

function(voxact_require package repository tag)
  find_package(${package} CONFIG QUIET GLOBAL)
  if(NOT ${package}_FOUND)
    voxact_fetch(${package} ${repository} ${tag})
  endif()
endfunction()

foreach(extra HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS
              INSTALL_GTEST)
  set(${extra} OFF CACHE BOOL "")
endforeach()

voxact_require(nlohmann_json nlohmann/json v3.11.3)
voxact_require(hwy google/highway 1.2.0)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

find_package(ZLIB QUIET GLOBAL)
if(NOT ZLIB_FOUND)
  set(ZLIB_BUILD_EXAMPLES OFF CACHE BOOL "")
  set(SKIP_INSTALL_ALL ON)
  enable_language(C)
  voxact_fetch(zlib madler/zlib v1.3.1)
  add_library(ZLIB::ZLIB ALIAS zlibstatic)
endif()

# A shared Highway has to travel with the libraries that load it.
set(VOXACT_BUNDLED_LIBRARIES "")
get_target_property(hwy_type hwy::hwy TYPE)
get_target_property(hwy_imported hwy::hwy IMPORTED)
if(hwy_imported AND hwy_type STREQUAL "SHARED_LIBRARY")
  get_target_property(hwy_file hwy::hwy LOCATION)
  set(VOXACT_BUNDLED_LIBRARIES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libhwy.so.1)
  configure_file(${hwy_file} ${VOXACT_BUNDLED_LIBRARIES} COPYONLY)
endif()

# LASzip is loaded on first use, from beside the library or from the system. The scripts keep one
# in their virtual environment where the system has none.
find_library(VOXACT_LASZIP liblaszip.so.8 HINTS ENV VOXACT_VENV PATH_SUFFIXES lib)
if(VOXACT_LASZIP)
  list(APPEND VOXACT_BUNDLED_LIBRARIES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liblaszip.so.8)
  configure_file(${VOXACT_LASZIP} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liblaszip.so.8 COPYONLY)
else()
  message(STATUS "Voxact: LASzip was not found, so LAZ files will need liblaszip.so.8 at run time")
endif()

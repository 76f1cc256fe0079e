voxact_require(CLI11 CLIUtils/CLI11 v2.4.2)
# stb has no releases and no CMake files.
find_path(VOXACT_STB stb_image_write.h PATH_SUFFIXES stb)
if(NOT VOXACT_STB)
  voxact_fetch(stb nothings/stb f58f558c120e9b32c217290b80bad1a0729fbb2c)
  FetchContent_GetProperties(stb SOURCE_DIR VOXACT_STB)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(voxact_command ${sources})
set_target_properties(voxact_command PROPERTIES
  OUTPUT_NAME voxact INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
target_include_directories(voxact_command PRIVATE ..)
target_include_directories(voxact_command SYSTEM PRIVATE ${VOXACT_STB})
target_link_libraries(voxact_command PRIVATE
  voxact CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB ${CMAKE_DL_LIBS})

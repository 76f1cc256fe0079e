target_sources(voxact_engine PRIVATE
  cells.cpp
  cloud_file.cpp
  fields.cpp
  file.cpp
  floats.cpp
  las.cpp
  lines.cpp
  lzf.cpp
  npy.cpp
  pcd.cpp
  ply.cpp
  ptx.cpp
  records.cpp
  text.cpp)

# Apart from the engine, whose dependencies may lie beside the header of another iconv than the one
# that is linked, as in a conda environment.
add_library(voxact_utf16 OBJECT utf16.cpp)
target_include_directories(voxact_utf16 PRIVATE ../../include ..)
target_link_libraries(voxact_utf16 PRIVATE Iconv::Iconv)
target_sources(voxact_engine PRIVATE $<TARGET_OBJECTS:voxact_utf16>)
target_link_libraries(voxact_engine PRIVATE Iconv::Iconv)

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

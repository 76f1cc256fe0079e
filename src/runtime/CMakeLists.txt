target_sources(voxact_engine PRIVATE
  checksum.cpp
  cloud_input.cpp
  constants.cpp
  executor.cpp
  field_scales.cpp
  functions.cpp
  fuse.cpp
  graph.cpp
  label.cpp
  memory_plan.cpp
  model.cpp
  passes.cpp
  run_maps.cpp
  safetensors.cpp
  self_test.cpp
  session.cpp
  staged_input.cpp)
target_link_libraries(voxact_engine PRIVATE ZLIB::ZLIB)

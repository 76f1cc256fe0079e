target_sources(voxact_engine PRIVATE
  cloud_input.cpp
  constants.cpp
  executor.cpp
  functions.cpp
  fuse.cpp
  graph.cpp
  memory_plan.cpp
  model.cpp
  passes.cpp
  run_maps.cpp
  safetensors.cpp
  self_test.cpp
  session.cpp
  staged_input.cpp)

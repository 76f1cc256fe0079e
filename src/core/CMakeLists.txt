target_sources(voxact_engine PRIVATE
  backend.cpp
  capture.cpp
  checks.cpp
  fork.cpp
  free_memory.cpp
  group_by_key.cpp)

target_sources(voxact_engine PRIVATE
  backend.cpp
  checks.cpp
  group_by_key.cpp
  recording.cpp)

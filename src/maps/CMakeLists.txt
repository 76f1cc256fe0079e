target_sources(voxact_engine PRIVATE
  checked_links.cpp
  checked_map.cpp
  cloud.cpp
  coordinate_map.cpp
  derived_sites.cpp
  faults.cpp
  geometry.cpp
  index_map.cpp
  kernel_map.cpp
  padded_maps.cpp
  pair_lists.cpp
  raw_map.cpp
  relations.cpp
  site_set.cpp
  verify.cpp
  window.cpp
  window_links.cpp)

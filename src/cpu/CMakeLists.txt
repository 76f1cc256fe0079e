target_sources(voxact_engine PRIVATE
  backend.cpp
  convolution.cpp
  feature_steps.cpp
  outer_products.cpp
  panel_kernel.cpp
  plain_algebra.cpp
  steps.cpp
  threads.cpp)

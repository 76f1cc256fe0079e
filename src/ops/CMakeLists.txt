target_sources(voxact_engine PRIVATE
  conv_plan.cpp
  convolution.cpp
  copy.cpp
  direct.cpp
  epilogue.cpp
  fallback.cpp
  normalization.cpp
  pool.cpp
  reduce_points.cpp
  sparse_product.cpp
  voxel_generator.cpp
  voxelize.cpp
  weight_gradient.cpp)

cmake_minimum_required(VERSION 3.25)
project(train LANGUAGES CXX)

find_package(Torch REQUIRED)
find_package(voxact 0.1 REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE voxact::voxact ${TORCH_LIBRARIES})

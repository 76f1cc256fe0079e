cmake_minimum_required(VERSION 3.25)
project(segment LANGUAGES CXX)

find_package(voxact 0.1 REQUIRED)
add_executable(segment segment.cpp)
target_link_libraries(segment PRIVATE voxact::voxact)

cmake_minimum_required(VERSION 3.25)
project(detect LANGUAGES CXX)

find_package(voxact 0.1 REQUIRED)
add_executable(detect detect.cpp)
target_link_libraries(detect PRIVATE voxact::voxact)

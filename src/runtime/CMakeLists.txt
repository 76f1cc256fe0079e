file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
target_sources(voxact_engine PRIVATE ${sources})
target_link_libraries(voxact_engine PRIVATE ZLIB::ZLIB)

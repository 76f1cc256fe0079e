file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
target_sources(voxact_engine PRIVATE ${sources})

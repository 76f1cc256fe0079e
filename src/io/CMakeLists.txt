file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /utf16.cpp$)
target_sources(voxact_engine PRIVATE ${sources})

# Apart from the engine, whose dependencies may lie beside the header of another iconv than the one
# that is linked, as in a conda environment.
add_library(voxact_utf16 OBJECT utf16.cpp)
target_include_directories(voxact_utf16 PRIVATE ../../include ..)
target_link_libraries(voxact_utf16 PRIVATE Iconv::Iconv)
target_sources(voxact_engine PRIVATE $<TARGET_OBJECTS:voxact_utf16>)
target_link_libraries(voxact_engine PRIVATE Iconv::Iconv ZLIB::ZLIB ${CMAKE_DL_LIBS})
# A LAS coordinate is an integer times a scale, plus an offset. Fused, as GCC would have it on Arm, that
# rounds otherwise than in other readers, and a point may leave its file's box or change its voxel.
set_source_files_properties(${sources} TARGET_DIRECTORY voxact_engine
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

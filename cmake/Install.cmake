# The component `sdk` is for C++ programs, and `python` is what the wheel holds.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/voxact)

install(TARGETS voxact EXPORT voxact COMPONENT sdk)
install(DIRECTORY include/voxact TYPE INCLUDE COMPONENT sdk)
install(FILES ${VOXACT_BUNDLED_LIBRARIES} TYPE LIB COMPONENT sdk)
# The library has no public dependency, so its targets are its whole package.
install(EXPORT voxact NAMESPACE voxact:: FILE voxactConfig.cmake DESTINATION ${package_folder} COMPONENT sdk)
write_basic_package_version_file(voxactConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/voxactConfigVersion.cmake DESTINATION ${package_folder} COMPONENT sdk)
if(VOXACT_COMMAND)
  install(TARGETS voxact_command COMPONENT sdk)
endif()

if(SKBUILD_STATE STREQUAL "editable")
  # The package in the source tree loads the libraries where they are built, as it does for the scripts.
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${PROJECT_SOURCE_DIR}/python_bindings/voxact/lib SYMBOLIC)
elseif(VOXACT_TORCH)
  set(in_the_wheel DESTINATION voxact/lib COMPONENT python EXCLUDE_FROM_ALL)
  install(TARGETS voxact voxact_torch ${in_the_wheel})
  install(FILES ${VOXACT_BUNDLED_LIBRARIES} ${in_the_wheel})
  if(VOXACT_COMMAND)
    install(TARGETS voxact_command ${in_the_wheel})
  endif()
endif()

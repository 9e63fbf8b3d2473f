# What `cmake --install` puts in place for find_package(fuser). A wheel has none of it.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

function(fuser_install_layer name)
  if(NOT SKBUILD)
    set_target_properties(fuser_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS fuser_${name} EXPORT fuser INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fuser)
    install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fuser/${name} FILES_MATCHING PATTERN *.h)
  endif()
endfunction()

if(NOT SKBUILD)
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fuser)
  write_basic_package_version_file(fuser-config-version.cmake COMPATIBILITY SameMinorVersion)
  install(EXPORT fuser NAMESPACE fuser:: FILE fuser-targets.cmake DESTINATION ${package_folder})
  install(FILES cmake/fuser-config.cmake ${PROJECT_BINARY_DIR}/fuser-config-version.cmake DESTINATION ${package_folder})
endif()

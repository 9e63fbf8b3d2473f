find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuser_cli ${sources})
target_link_libraries(fuser_cli PRIVATE fuser_diagnose fuser_runtime CLI11::CLI11)
target_compile_definitions(fuser_cli PRIVATE FUSER_VERSION="${PROJECT_VERSION}")
set_target_properties(fuser_cli PROPERTIES OUTPUT_NAME fuser RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS fuser_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS fuser_cli)
endif()

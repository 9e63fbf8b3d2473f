find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp)
add_executable(fuser_tests ${sources})
target_link_libraries(fuser_tests PRIVATE fuser_diagnose fuser_runtime GTest::gmock GTest::gtest_main)
# Optimizing the tests would take longer than running them.
target_compile_options(fuser_tests PRIVATE -O0)
# The tests look for the command line beside themselves.
set_target_properties(fuser_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(fuser_tests fuser_cli)

gtest_discover_tests(fuser_tests
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DISCOVERY_MODE PRE_TEST
  NO_PRETTY_VALUES
  PROPERTIES ENVIRONMENT FUSER_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)

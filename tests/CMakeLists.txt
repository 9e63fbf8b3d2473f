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

# Always compiled, so that they keep up with what they call.
foreach(parser graph safetensors)
  if(FUSER_FUZZ)
    add_executable(${parser}_fuzzer fuzz/${parser}_fuzzer.cpp)
    target_link_options(${parser}_fuzzer PRIVATE -fsanitize=fuzzer)
    set_target_properties(${parser}_fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  else()
    add_library(${parser}_fuzzer OBJECT fuzz/${parser}_fuzzer.cpp)
    target_compile_options(${parser}_fuzzer PRIVATE -O0)
  endif()
endforeach()
target_link_libraries(graph_fuzzer PRIVATE fuser_ir)
target_link_libraries(safetensors_fuzzer PRIVATE fuser_diagnose)

# The example needs the CUDA runtime, and its compiler would need the sanitizers' flags.
if(NOT FUSER_CUDA_ROOT AND NOT FUSER_SANITIZE)
  add_test(NAME Install.TheExampleBuildsAndRuns
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/example.sh ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/examples/cpp)
endif()

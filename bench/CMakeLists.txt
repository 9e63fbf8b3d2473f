find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuser_bench ${sources})
target_link_libraries(fuser_bench PRIVATE fuser_runtime fuser_logging benchmark::benchmark_main)
set_target_properties(fuser_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

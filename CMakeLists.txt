cmake_minimum_required(VERSION 3.25)
project(fuser VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# The reference evaluator rounds each operation by itself.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> -ffp-contract=off)

find_program(CCACHE ccache)
if(CCACHE)
  # With relative paths, clones in other folders share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)

# A layer of the compiler: the sources of the calling folder, which use only the libraries named.
function(fuser_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(fuser_${name} STATIC ${sources})
  target_include_directories(fuser_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(fuser_${name} PUBLIC ${ARGN})
endfunction()

add_subdirectory(logging)
add_subdirectory(ir)
add_subdirectory(scheduler)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(diagnose)
if(TARGET fuser_runtime)
  add_subdirectory(tools)
endif()

option(FUSER_PYTHON "Build the Python extension" OFF)
if(FUSER_PYTHON)
  add_subdirectory(python)
endif()

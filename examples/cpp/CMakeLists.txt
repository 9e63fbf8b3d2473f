cmake_minimum_required(VERSION 4.4)
project(row_norms LANGUAGES CXX)

find_package(fuser 0.1 REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(row_norms row_norms.cpp)
target_link_libraries(row_norms PRIVATE fuser::runtime CUDA::cudart)

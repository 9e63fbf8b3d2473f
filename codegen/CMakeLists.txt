set(FUSER_CUDA_ROOT "" CACHE PATH "A folder with include/nvrtc.h, include/cuda.h and lib/, in place of the CUDA toolkit")
if(FUSER_CUDA_ROOT)
  set(cuda_include ${FUSER_CUDA_ROOT}/include)
  set(cuda_libraries ${FUSER_CUDA_ROOT}/lib)
elseif(SKBUILD)
  # The headers are among the build requirements. The library will come with PyTorch.
  fuser_find_python_package(nvidia.cu13 cuda_wheels)
  set(cuda_include ${cuda_wheels}/include)
  set(cuda_libraries /usr/local/cuda/lib64)
else()
  find_package(CUDAToolkit 13.0 REQUIRED)
  set(cuda_include ${CUDAToolkit_INCLUDE_DIRS})
  set(cuda_libraries ${CUDAToolkit_LIBRARY_DIR})
endif()
find_package(Threads REQUIRED)

include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
fuser_embed(codegen/embedded.h
  kScalarMath ir/scalar_math.h
  kPtx codegen/prelude/ptx.cuh
  kMath codegen/prelude/math.cuh
  kMemory codegen/prelude/memory.cuh
  kReduce codegen/prelude/reduce.cuh
  kMachine runtime/emulator/machine.h
  kTwins runtime/emulator/twins.cuh)

fuser_layer(codegen fuser_scheduler Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(fuser_codegen SYSTEM PUBLIC "$<BUILD_INTERFACE:${cuda_include};${PROJECT_BINARY_DIR}/generated>")
set_source_files_properties(nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS FUSER_NVRTC_FOLDER="${cuda_libraries}")

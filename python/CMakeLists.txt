find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

fuser_find_python_package(nanobind nanobind_folder)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder}/cmake)
# Only for dlpack.h, which Debian has in a version without the exchange API.
fuser_find_python_package(tvm_ffi tvm_ffi_folder)

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
nanobind_add_module(fuser_python NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(fuser_python SYSTEM PRIVATE ${tvm_ffi_folder}/include)
target_link_libraries(fuser_python PRIVATE fuser_diagnose)
set_target_properties(fuser_python PROPERTIES OUTPUT_NAME _core)

if(SKBUILD)
  install(TARGETS fuser_python LIBRARY DESTINATION fuser)
else()
  # With this folder on PYTHONPATH the package works in place. The metadata lets torch.compile find the backend.
  set_target_properties(fuser_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/fuser)
  set(metadata ${CMAKE_CURRENT_SOURCE_DIR}/cuda_fuser.egg-info)
  file(WRITE ${metadata}/PKG-INFO "Metadata-Version: 2.1\nName: cuda-fuser\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nfuser = fuser.backend:compile_graph\n")
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

function(fuser_find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no ${name}. Install the build requirements of pyproject.toml.")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

fuser_find_python_package(nanobind nanobind_folder)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder}/cmake)
# Only for dlpack.h, which Debian has in a version without the exchange API.
fuser_find_python_package(tvm_ffi tvm_ffi_folder)

nanobind_add_module(fuser_python NOMINSIZE NB_SUPPRESS_WARNINGS core/function.cpp core/module.cpp core/pytorch.cpp)
target_include_directories(fuser_python SYSTEM PRIVATE ${tvm_ffi_folder}/include)
target_link_libraries(fuser_python PRIVATE fuser_runtime)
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

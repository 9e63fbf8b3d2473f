# Sets `result` to the folder of a package of Python_EXECUTABLE.
function(fuser_find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no ${name}. Install the build requirements of pyproject.toml.")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

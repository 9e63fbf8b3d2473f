# ccache needs this to see which precompiled header a source uses.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)

# Parsing the libraries' headers would take most of each source's time. Further arguments are more headers.
function(fuser_precompile target)
  set(headers
    algorithm array bit cmath filesystem functional memory numeric optional ranges span string variant vector
    absl/container/flat_hash_map.h absl/container/flat_hash_set.h absl/container/inlined_vector.h fmt/format.h ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

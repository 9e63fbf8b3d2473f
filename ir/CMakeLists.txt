fuser_layer(ir absl::btree absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::strings fmt::fmt)
# The operation table's integer expressions are compiled for bool too.
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS "-Wno-bool-compare;-Wno-int-in-bool-context;-Wno-unknown-warning-option")

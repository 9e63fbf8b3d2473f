find_library(XXHASH_LIBRARY xxhash REQUIRED)

fuser_layer(scheduler fuser_ir fuser_logging absl::node_hash_map nlohmann_json::nlohmann_json ${XXHASH_LIBRARY})

fuser_layer(runtime fuser_codegen absl::cleanup)
target_sources(fuser_runtime PRIVATE emulator/fibers.cpp)

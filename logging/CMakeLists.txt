fuser_layer(logging absl::strings fmt::fmt spdlog::spdlog nlohmann_json::nlohmann_json)

fuser_layer(diagnose fuser_runtime)

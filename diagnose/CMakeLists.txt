fuser_layer(diagnose fuser_ir fuser_logging)

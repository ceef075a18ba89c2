"""Loading models: files, devices, encoders, the shared cache and the saved-folder format."""

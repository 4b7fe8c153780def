"""Settings, from flags, the environment and YAML."""

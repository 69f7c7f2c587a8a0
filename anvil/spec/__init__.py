"""TOML -> validated tables -> a frozen plan."""

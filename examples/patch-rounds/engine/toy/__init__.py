"""A toy engine for patches to improve. It runs no model, and its work is a pause."""

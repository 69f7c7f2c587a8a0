"""Looks at evidence, and passes it on. Nothing here runs anything that a bundle names."""

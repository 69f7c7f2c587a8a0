"""Prompts, and the streaming client that times their answers."""

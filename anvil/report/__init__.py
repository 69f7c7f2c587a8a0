"""Summaries and progress, for people."""

"""Walks a plan. This is the only code that orders side effects."""

"""Decide whether a serving configuration should replace the incumbent, with checkable evidence.

The command line and the stored formats are the public contract. The modules below are internal.
"""

__version__ = "0.1.0"

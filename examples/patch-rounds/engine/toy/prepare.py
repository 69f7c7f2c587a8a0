"""Runs once, as the image is built."""

import compileall

compileall.compile_dir("toy", quiet=1)

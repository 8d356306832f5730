"""Only the extension is here, since pyproject.toml's way to declare one is still experimental."""

from setuptools import Extension, setup

# Where it cannot be compiled it is left out, and numpy stands in.
setup(ext_modules=[Extension("streamloader.gpu._streaming", ["gpu/_streaming.c"], optional=True)])

"""Only the extension is here, since pyproject.toml's way to declare one is still experimental."""

from setuptools import Extension, setup

# Without a compiler, or on any processor but x86, it is left out and numpy stands in.
setup(ext_modules=[Extension("streamloader.gpu._streaming", ["gpu/_streaming.c"], optional=True)])

"""Only the extension is here, since pyproject.toml's way to declare one is still experimental."""

from setuptools import Extension, setup

# Without a compiler, or on any processor but x86, it is left out and numpy stands in.
SOURCE = "streamloader/gpu/device/_streaming.c"
setup(ext_modules=[Extension("streamloader.gpu.device._streaming", [SOURCE], optional=True)])

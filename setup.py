"""Only the extensions are here, since pyproject.toml's way to declare one is still experimental."""

from setuptools import Extension, setup

# Without a compiler, both are left out. With no guard, files are read and never mapped. With no
# streaming copy, which also needs an x86 processor, numpy stands in.
MODULES = ["streamloader.storage.local._guard", "streamloader.gpu.device._streaming"]
setup(ext_modules=[Extension(m, [m.replace(".", "/") + ".c"], optional=True) for m in MODULES])

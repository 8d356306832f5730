"""Only the extensions are here, since pyproject.toml's way to declare one is still experimental."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildInCheckoutToo(build_ext):
    """In the checkout's root, Python imports the source before what pip has installed."""

    def run(self) -> None:
        super().run()
        self.copy_extensions_to_source()


# Each C file is one, and is left out without a compiler. With no guard, files are read and never
# mapped. For the others, numpy, Pillow or PyAV stands in.
headers = sorted(map(str, Path("streamloader").rglob("*.h")))
extensions = [
    Extension(".".join(source.with_suffix("").parts), [str(source)], depends=headers, optional=True)
    for source in sorted(Path("streamloader").rglob("*.c"))
]
setup(ext_modules=extensions, cmdclass={"build_ext": BuildInCheckoutToo})

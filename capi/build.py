"""Builds the C library for the Python that runs this, and prints the flags to use it with.

cc trainer.c $(python capi/build.py build/capi)
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent


def setting(name: str) -> str:
    return str(sysconfig.get_config_var(name) or "")


def libpython(suffix: str) -> Path | None:
    """A Python that was moved after it was built may still name its old folders."""
    name = f"libpython{setting('LDVERSION')}{suffix}"
    folders = setting("LIBDIR"), setting("LIBPL"), Path(sys.base_prefix, "lib")
    return next((path for folder in folders if (path := Path(folder, name)).exists()), None)


def run(*command: str | Path) -> None:
    try:
        subprocess.run(command, check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The build failed: {error}")


def build(folder: Path, static: bool) -> list[str]:
    include = Path(sysconfig.get_path("include"))
    shared = None if static else libpython(".so")
    python = shared or libpython(".a")
    if python is None or not (include / "Python.h").exists():
        sys.exit(f"{sys.executable} lacks its headers or libpython. Install python3-dev.")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(HERE / "streamloader.h", folder / "streamloader.h")
    compiler = [
        *shlex.split(os.environ.get("CC", "cc")),
        *("-std=c11", "-O2", "-Wall", "-Wextra", "-fPIC", "-pthread", f"-I{include}"),
        f"-DSL_PYTHON={json.dumps(sys.executable, ensure_ascii=False)}",
        *shlex.split(os.environ.get("CFLAGS", "")),
        str(HERE / "streamloader.c"),
    ]
    if shared:
        # Python cannot be unloaded, so neither can this.
        linked = ["-ldl", str(shared), f"-Wl,-rpath,{shared.parent}", "-Wl,-z,nodelete"]
        run(*compiler, "-shared", "-o", folder / "libstreamloader.so", *linked)
        return [f"-I{folder}", f"-L{folder}", "-lstreamloader", f"-Wl,-rpath,{folder}", "-pthread"]

    # A static libpython is seldom fit for a shared library, so it goes into the program itself.
    run(*compiler, "-c", "-o", folder / "streamloader.o")
    run(os.environ.get("AR", "ar"), "rcs", folder / "libstreamloader.a", folder / "streamloader.o")
    (folder / "streamloader.o").unlink()
    needed = shlex.split(" ".join(map(setting, ("LIBS", "MODLIBS", "SYSLIBS"))))
    return [
        *(f"-I{folder}", str(folder / "libstreamloader.a")),
        # All of it, and exported, since extension modules call what this library does not.
        *("-Wl,--whole-archive", str(python), "-Wl,--no-whole-archive", "-rdynamic", "-no-pie"),
        *(flag for flag in needed if flag.startswith(("-l", "-L", "-Wl,-rpath"))),
        "-pthread",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the library and its header go")
    parser.add_argument("--static", action="store_true", help="even if libpython is shared too")
    options = parser.parse_args()
    print(shlex.join(build(options.folder.resolve(), options.static)))


if __name__ == "__main__":
    main()

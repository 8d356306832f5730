"""The kernels' text compiles for a card, and its structs are the ones that Python fills in."""

import contextlib
import shutil
import subprocess

import pytest

from rig.host import build
from streamloader.gpu.augment import records as steps
from streamloader.gpu.decode import records
from streamloader.gpu.device import kernels
from streamloader.gpu.image import records as image_records
from streamloader.gpu.jpeg import decode as jpeg
from streamloader.gpu.png import decode as png
from streamloader.gpu.webp import decode as webp

# Each numpy field, and the members that it spans.
STRUCTS = {
    "File": (records.FILE, {}),
    "Framing": (image_records.FRAMING, {}),
    "augment::Step": (steps.STEP, {}),
    "augment::Branch": (steps.BRANCH, {}),
    "Axis": (image_records.AXIS, {}),
    "View": (image_records.VIEW, {}),
    "PngHeader": (records.PNG_HEADER, {}),
    "Stretch": (records.STRETCH, {}),
    "Header": (
        records.HEADER,
        {
            "size": ("width", "height"),
            "upright_size": ("upright_width", "upright_height"),
            "mcu_size": ("mcu_width", "mcu_height"),
            "mcus": ("mcus_across", "mcus_down"),
        },
    ),
    "Job": (
        records.JOB,
        {"stretches": ("columns", "rows"), "regions": records.REGIONS},
    ),
}


def test_records_match_the_structs():
    facts = [
        *(
            f"{name} == {n}"
            for name, n in (vars(jpeg) | vars(png) | vars(webp)).items()
            if type(n) is int and not name.startswith(("_", "PIXELS"))
        ),
        *(f"{kind.name} == {kind.value}" for kind in records.Kind),
        f"OK == {records.OK}",
        *(f"{crop} == {number}" for number, crop in enumerate(image_records.CROPS)),
        *(f"augment::{one.name} == {one.value}" for one in (*steps.Kind, *steps.Rounding)),
        *(f"augment::{name} == {n}" for name, n in vars(steps).items() if type(n) is int),
    ]
    for struct, (dtype, spans) in STRUCTS.items():
        facts.append(f"sizeof({struct}) == {dtype.itemsize}")
        for name, (kind, offset) in dtype.fields.items():
            members = spans.get(name, (name,))
            size = kind.itemsize // len(members)
            for place, member in enumerate(members):
                facts.append(f"offsetof({struct}, {member}) == {offset + place * size}")
                facts.append(f"sizeof({struct}::{member}) == {size}")
    text = f'#include "cuda_on_host.h"\n{kernels.source()}\n'
    text += "".join(f'static_assert({fact}, "{fact}");\n' for fact in facts)
    command = [*build.COMPILER, "-std=c++17", "-fsyntax-only", f"-I{build.HERE}", "-xc++", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_stage_is_in_the_source():
    for path in kernels.ROOT.rglob("*.cu"):
        assert set() < set(kernels.names(path.read_text())) <= set(kernels.names(kernels.source()))
    assert "#include" not in kernels.source()


def test_each_file_compiles_by_itself(tmp_path):
    units = []
    for number, path in enumerate(kernels.in_folders(".")):
        units.append(tmp_path / f"{number}.cpp")
        units[-1].write_text(f'#include "cuda_on_host.h"\n{kernels.source((path,))}')
    command = [*build.COMPILER, "-std=c++17", "-fsyntax-only", f"-I{build.HERE}", *units]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_nvrtc_compiles_it_without_a_warning():
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    try:
        nvrtc.getVersion()
    except RuntimeError as error:
        pytest.skip(f"needs NVRTC: {error}")
    program = nvrtc.createProgram(kernels.source(), "all.cu", [], [])
    with contextlib.suppress(nvrtc.NVRTCError):  # the log says why
        nvrtc.compileProgram(program, [*kernels.OPTIONS, "-arch=compute_80"])
    assert not nvrtc.getProgramLog(program)
    compiled = nvrtc.getPTX(program)
    nvrtc.destroyProgram(program)
    assert all(f".entry {name}(".encode() in compiled for name in kernels.names(kernels.source()))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.slow
def test_nvcc_compiles_it_without_a_warning(tmp_path):
    (tmp_path / "all.cu").write_text(kernels.source())
    command = "nvcc --std=c++17 --fmad=false -arch=sm_80 -Werror all-warnings -cubin all.cu"
    done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled = (tmp_path / "all.cubin").read_bytes()
    assert all(f".text.{name}\0".encode() in compiled for name in kernels.names(kernels.source()))

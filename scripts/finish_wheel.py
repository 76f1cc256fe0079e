"""Turns the wheel that pip built into one that can be published. scripts/wheel calls it.

finish_wheel.py NAME FOLDER OUT    where FOLDER holds plain/*.whl, build/ and tools/
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

PLATFORM = "manylinux_2_28_x86_64"
MOST_BYTES = 100_000_000
# What the wheel holds of other projects, and the conda package that it came from.
BUNDLED = {
    "cccl": "cuda-cccl_linux-64",
    "cli11": "cli11",
    "cuda-runtime": "cuda-cudart-static_linux-64",
    "laszip": "laszip",
    "nlohmann-json": "nlohmann_json",
    "zlib": "zlib",
}
NOTICE = """\
This wheel includes parts of the projects below. The folder of each name holds its licence.
None of these licences applies to Voxact's own code.

{}

LASzip is an unmodified shared library, which you may replace with another build of it.
Its source is at https://github.com/LASzip/LASzip, and GCC's is at https://gcc.gnu.org.
"""


def run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, stdout=sys.stderr)


def conda_record(tools: Path, package: str) -> dict[str, str]:
    records = (json.loads(path.read_text()) for path in tools.glob(f"conda-meta/{package}-*.json"))
    return next(record for record in records if record["name"] == package)


def write_notices(folder: Path, tools: Path, build: Path) -> None:
    versions = {}
    for name, package in BUNDLED.items():
        record = conda_record(tools, package)
        shutil.copytree(Path(record["extracted_package_dir"], "info/licenses"), folder / name)
        versions[name] = f"{record['version']} ({record['license']})"

    def add(name: str, version: str, text: str) -> None:
        (folder / name).mkdir()
        (folder / name / "LICENSE").write_text(text)
        versions[name] = version

    gcc = conda_record(tools, "libstdcxx-devel_linux-64")
    exception = (tools / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION").read_text()
    add("gcc-runtime", f"{gcc['version']} ({gcc['license']})", exception)

    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.M))
    highway = Path(cache["hwy_SOURCE_DIR"], "LICENSE").read_text()
    add("highway", "compiled from source (Apache-2.0)", highway)

    (terms,) = re.findall(
        r"This software is available under.*(?=\*/)",
        Path(cache.get("stb_SOURCE_DIR", cache["VOXACT_STB"]), "stb_image_write.h").read_text(),
        re.DOTALL,
    )
    add("stb", "stb_image_write (MIT OR Unlicense)", terms)

    torch = distribution("torch")
    licence = next(
        file for file in torch.files or [] if re.search(r"-info/(licenses/)?LICENSE$", str(file))
    )
    add("pytorch", f"{torch.version}, headers only (BSD-3-Clause)", licence.read_text())
    (folder / "NOTICE").write_text(NOTICE.format("\n".join(map(": ".join, versions.items()))))


def describe(info: Path, name: str) -> None:
    """Gives the distribution its name, and lists the notices in its metadata."""
    licenses = info / "licenses"
    files = sorted(path.relative_to(licenses) for path in licenses.rglob("*") if path.is_file())
    fields = "".join(f"License-File: {file}\n" for file in files)
    metadata = (info / "METADATA").read_text()
    metadata = re.sub(r"\AMetadata-Version: 2\.[0-3]\n", "Metadata-Version: 2.4\n", metadata)
    (info / "METADATA").write_text(metadata.replace("Name: voxact\n", f"Name: {name}\n{fields}", 1))
    info.rename(info.with_name(info.name.replace("voxact", name.replace("-", "_"), 1)))


def main(name: str, folder: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        run("wheel", "unpack", "-d", work, *folder.glob("plain/*.whl"))
        (tree,) = work.iterdir()
        (info,) = tree.glob("*.dist-info")
        write_notices(info / "licenses", folder / "tools", folder / "build")
        describe(info, name)
        # conda's compiler adds the folder of its own libraries.
        for binary in (tree / "voxact/lib").glob("*voxact*"):
            run("patchelf", "--set-rpath", "$ORIGIN", binary)
        run("wheel", "pack", "-d", work, tree)

        # Torch is loaded before the binding is.
        torch = ["--exclude", "libtorch*.so", "--exclude", "libc10.so"]
        repair = ["auditwheel", "repair", "--plat", PLATFORM, "--only-plat", *torch]
        run(*repair, "-w", work / "repaired", *work.glob("*.whl"))
        (wheel,) = (work / "repaired").iterdir()
        if (size := wheel.stat().st_size) > MOST_BYTES:
            sys.exit(f"{wheel.name} has {size:,} bytes, and PyPI takes {MOST_BYTES:,}")
        out.mkdir(exist_ok=True)
        print(f"{wheel.name} has {size / 1e6:.1f} MB", file=sys.stderr)
        print(shutil.copy(wheel, out))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_helpers import COMMAND, run

import voxact

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# Their commands use files that their own code writes.
WALK_THROUGHS = ("quickstart", "tutorial")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


def commands_in(code):
    return re.findall(r"^voxact .*", code.replace("\\\n", " "), re.MULTILINE)


def build(program, folder, *options):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    (folder / "main.cpp").write_text(program)
    words = ["g++", "-std=c++20", "main.cpp", f"-I{ROOT / 'include'}", *options]
    subprocess.run(words, cwd=folder, check=True)


@pages_with("python")
def test_the_examples_run_as_printed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.stem == "existing-code":  # Its aliases would outlast the test.
        script = "\n".join(code for _, code in blocks(page, "python"))
        subprocess.run([sys.executable, "-c", script], check=True)
        return
    names = {}
    for language, code in blocks(page, "python", "sh", "cpp"):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif page.stem in WALK_THROUGHS and language == "sh":
            for line in commands_in(code):
                run(line.removeprefix("voxact"))
        elif page.stem in WALK_THROUGHS:
            library = COMMAND.parent
            build(code, tmp_path, f"-L{library}", "-lvoxact", f"-Wl,-rpath,{library}", "-o", "main")
            subprocess.run([tmp_path / "main"], check=True)


@pages_with("sh")
def test_the_commands_have_their_options_and_the_scripts_exist(page):
    code = "".join(code for _, code in blocks(page, "sh"))
    for line in commands_in(code):
        _, verb, *words = shlex.split(line, comments=True)
        usage = run(f"{verb} --help")
        options = {word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        assert options <= set(re.findall(r"--?[a-z][\w-]*", usage)), line
    for script in re.findall(r"(?:scripts|\.ci)/[\w-]+", code):
        assert os.access(ROOT / script, os.X_OK), script


@pages_with("cpp")
def test_cpp_is_a_whole_program_or_comes_from_an_example(page, tmp_path):
    examples = "".join(path.read_text() for path in ROOT.glob("examples/**/*.cpp"))
    for _, code in blocks(page, "cpp"):
        if "int main(" in code:
            build(code, tmp_path, "-fsyntax-only")
        else:
            assert "".join(code.split()) in "".join(examples.split()), code


def test_the_package_the_library_and_the_wheel_have_one_version():
    assert voxact.build_info().startswith(f"Voxact {voxact.__version__}, ")
    assert f'\nversion = "{voxact.__version__}"' in (ROOT / "pyproject.toml").read_text()

import re
from pathlib import Path

import pytest

import voxact

ROOT = Path(__file__).resolve().parents[2]
PAGES = (
    "python",
    "verification",
    "training",
    "minkowski",
    "sparseconvnet",
    "spconv",
    "flex_gemm",
    "deploy",
    "clouds",
)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_examples_run_as_printed(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_package_the_library_and_the_wheel_have_one_version():
    assert voxact.build_info().startswith(f"Voxact {voxact.__version__}, ")
    assert f'\nversion = "{voxact.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_the_tests_that_the_reliability_page_names_exist():
    names = re.findall(
        r"`(test_\w+|(?:[A-Z][a-z]*){5,})`", (ROOT / "docs/reliability.md").read_text()
    )
    files = (path for kind in ("py", "cpp") for path in (ROOT / "tests").rglob(f"*.{kind}"))
    sources = "".join(path.read_text() for path in files)
    defined = set(re.findall(r"(?:def |TEST\w*\(\w+,\s+)(\w+)", sources))
    assert len(names) > 50
    assert set(names) - defined == set()

import re
from pathlib import Path

import pytest

import voxact

ROOT = Path(__file__).resolve().parents[2]
PAGES = ("python", "verification", "training", "minkowski", "sparseconvnet", "deploy", "clouds")


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_examples_run_as_printed(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_package_the_library_and_the_wheel_have_one_version():
    assert voxact.build_info().startswith(f"Voxact {voxact.__version__}, ")
    assert f'\nversion = "{voxact.__version__}"' in (ROOT / "pyproject.toml").read_text()

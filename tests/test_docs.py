import importlib
import pkgutil
import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_on_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType(f"examples_in_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), "utf-8")
    exec(compile(script.read_text("utf-8"), script, "exec"), vars(module))


def test_the_readme_links_to_files_that_exist():
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_api_reference_lists_exactly_what_is_exported():
    listed = {
        pkgutil.resolve_name(name) for name in re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.M)
    }
    packages = ["", ".attribution", ".episodes", ".evaluation", ".plots", ".problems", ".server"]
    modules = [importlib.import_module(f"cfprob{package}") for package in packages]
    assert listed == {getattr(module, name) for module in modules for name in module.__all__}

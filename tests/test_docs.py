"""Every ```python fence of a page runs, in order and in one namespace, in an empty folder."""

import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```python[ \t]*\n(.*?)^```", re.MULTILINE | re.DOTALL)


def code_of(page):
    """A page's fences, each on its own lines of the page, so that a failure names the right one."""
    text, code = page.read_text(encoding="utf-8"), ""
    for fence in FENCE.finditer(text):
        code += "\n" * (text.count("\n", 0, fence.start(1)) - code.count("\n")) + fence[1]
    return code


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    # A real file and module, as a user's script would have: the compiler reads the source of blocks.
    script = tmp_path / f"page_{page.stem.replace('-', '_')}.py"
    script.write_text(code_of(page), encoding="utf-8")
    module = types.ModuleType(script.stem)
    module.__file__ = str(script)
    monkeypatch.setitem(sys.modules, script.stem, module)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    exec(compile(script.read_bytes(), script, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"(?<!\\)\]\(([\w./-]+\.\w+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

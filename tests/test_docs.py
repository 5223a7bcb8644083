import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import METHODS, toy_data, toy_images, train
from PIL import Image

import ssl_mismatch
from ssl_mismatch import Method, export, methods
from ssl_mismatch.checkpoints import argument_names
from ssl_mismatch.cli.comparing import METHOD_SETS
from ssl_mismatch.presets import preset_names

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippet(page, containing):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return next(block for block in blocks if containing in block)


def test_tables_are_those_of_the_results():
    check = "import tables; print(*(p.name for p in tables.PAGES if tables.filled(p) != p.read_text()))"
    assert subprocess.check_output([sys.executable, "-X", "utf8", "-c", check], cwd=ROOT / "benchmarks").split() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("method", METHODS)
def test_a_methods_page_names_its_arguments(method):
    kind = getattr(methods, method)
    page = (ROOT / f"docs/methods/{method.lower()}.md").read_text(encoding="utf-8")
    inherited = {*argument_names(Method), *argument_names(kind.__base__)}
    assert [name for name in argument_names(kind) if name not in inherited and f"`{name}" not in page] == []


def test_the_split_examples_build():
    *calls, _ = re.split(r"\n(?=Mismatch)|$", snippet("docs/data.md", "case=4"))
    namespace = {}
    exec(calls[0], namespace)
    assert [eval(call, namespace).num_classes for call in calls[1:] if call.strip()] == [6, 10, 6, 3]


def test_the_onnx_example(toy, capsys):
    train("Supervised", toy_data(toy), 30)
    export("run/checkpoints/last.ckpt", "model.onnx")
    Image.fromarray(toy_images("blue", 1, size=40)[0, :30]).save("photo.jpg")
    capsys.readouterr()
    exec(snippet("docs/own-images.md", "onnxruntime"), {})
    assert capsys.readouterr().out.startswith("blue ")


def test_the_reference_names_everything_public():
    pages = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "methods.md"))
    assert [name for name in ssl_mismatch.__all__ if not re.search(rf"[`\[]{name}\b", pages)] in ([], ["__version__"])


def test_the_commands_for_the_published_tables_name_real_presets_and_methods():
    commands = re.findall(r"`--config (.*) --methods (\w+)", (ROOT / "docs/comparing.md").read_text(encoding="utf-8"))
    assert len(commands) == 10
    for configs, method_set in commands:
        assert method_set in METHOD_SETS
        for start, choices, end in re.findall(r"(\w+)(?:{(.*?)})?(\w*.yaml)", configs):
            assert {start + choice + end for choice in choices.split(",")} <= set(preset_names())

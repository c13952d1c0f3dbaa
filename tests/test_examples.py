"""The examples run as they are, on real models, and get their easy questions right."""

import json
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_every_example_has_a_test():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {"classify", "generate", "t5"}


def test_classify(run):
    names = run("classify.py")
    pairs = zip(names["predictions"], names["reader"].references, strict=True)
    assert sum(said == gold for said, gold in pairs) >= 3


def test_generate(run, tmp_path):
    names = run("generate.py")
    assert [answer.split()[0] for answer in names["predictions"]] == ["Cairo", "1904"]
    rows = json.loads((tmp_path / "icl_inference_output/predictions.json").read_text())
    for row in rows.values():
        prompt = row["origin_prompt"]
        assert len(names["inferencer"].tokenizer(prompt).input_ids) <= names["retriever"].max_tokens
        assert prompt.count("Question:") == 3
    # One prompt opens with a cut background.
    assert any(not row["origin_prompt"].splitlines()[0].endswith(".") for row in rows.values())


def test_t5(run, capsys):
    run("t5.py")
    printed = capsys.readouterr().out
    for name in ("GenInferencer", "PPLInferencer"):
        assert f"{name} ['sports', 'business'] {{'accuracy': 1.0}}" in printed

"""APIInferencer against `transformers serve` with a real model."""

import socket
import subprocess
import sys
import time

import pytest
import torch
import transformers

from openicl_ced import APIInferencer
from tests.compat.world import Fixed, make_reader, make_template
from tests.inferencers.mock import free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def url(tmp_path):
    port, log = free_port(), tmp_path / "server.log"
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", MODEL]
    command += ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    with log.open("w") as output, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "made-up")
        patch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
        server = subprocess.Popen(command, stdout=output, stderr=output, cwd=tmp_path)
        try:
            deadline = time.monotonic() + 600
            while not listening(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            server.wait()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_answers_are_the_models_own(url, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    reader = make_reader(
        {"text": ["Spain"], "label": [" Madrid"]}, {"text": ["France", "Japan"], "label": ["", ""]}
    )
    template = make_template("</E>The capital of </text> is</label>")

    for api in ("completions", "chat"):
        expected = []
        for country in ("France", "Japan"):
            prompt = f"The capital of Spain is Madrid\nThe capital of {country} is"
            if api == "chat":
                prompt = tokenizer.apply_chat_template(
                    [{"role": "user", "content": prompt}],
                    add_generation_prompt=True,
                    tokenize=False,
                )
            ids = tokenizer(prompt, return_tensors="pt").input_ids
            output = model.generate(ids, max_new_tokens=7, do_sample=False)[0, ids.shape[1] :]
            expected.append(tokenizer.decode(output, skip_special_tokens=True))
        inferencer = APIInferencer(
            MODEL,
            base_url=url,
            api=api,
            generation_kwargs={"max_tokens": 7, "temperature": 0},
            output_json_filepath=str(tmp_path),
        )
        assert inferencer.inference(Fixed(reader, [0]), template) == expected
        assert api == "chat" or ("Paris" in expected[0] and "Tokyo" in expected[1])

"""An OpenICL inferencer for any OpenAI-compatible endpoint."""

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from openicl import BaseInferencer, BaseRetriever, PromptTemplate
from openicl.icl_inferencer.icl_base_inferencer import GenInferencerOutputHandler
from tqdm.auto import tqdm

from openicl_ced.compat import apply_repairs
from openicl_ced.compat.inference import publish
from openicl_ced.compat.prompts import picks_and_prompts
from openicl_ced.errors import InputError, require_integer
from openicl_ced.inferencers.answers import AnswerStore
from openicl_ced.inferencers.endpoint import Endpoint

apply_repairs()


class APIInferencer(BaseInferencer):
    """Generates like GenInferencer, with a model behind an API. A stopped run resumes.

    Args:
        model_name: The endpoint's name for the model.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api: `"chat"` sends a prompt as one user message; `"completions"` sends it as it is.
        system_prompt: A system message to go before it.
        generation_kwargs: Options of the client's `create`. By default 100 tokens at temperature 0.
        api_key_env: The environment variable that holds the key.
        concurrency: The most requests in flight, per process.
        max_retries: How often the client retries a time-out, a lost connection, a 429 or a 5xx.
        timeout: Seconds for each try.
        answers_path: Where answers go; by default `answers.sqlite` in `output_json_filepath`.

    The other arguments are GenInferencer's.
    """

    def __init__(
        self,
        model_name: str,
        *,
        base_url: str | None = None,
        api: str = "chat",
        system_prompt: str | None = None,
        generation_kwargs: Mapping[str, Any] | None = None,
        api_key_env: str = "OPENAI_API_KEY",
        concurrency: int = 4,
        max_retries: int = 5,
        timeout: float = 120.0,
        answers_path: str | os.PathLike | None = None,
        gen_field_replace_token: str = "",
        accelerator: Any = None,
        output_json_filepath: str = "./icl_inference_output",
        output_json_filename: str = "predictions",
    ) -> None:
        # BaseInferencer's constructor is not called: it would load a local model.
        require_integer("concurrency", concurrency, minimum=1)
        if generation_kwargs is None:
            generation_kwargs = {"max_tokens": 100, "temperature": 0}
        if not isinstance(generation_kwargs, Mapping):
            raise InputError(f"generation_kwargs must be a dict, not {generation_kwargs!r}")
        if base_url is None:
            base_url = os.environ.get("OPENAI_BASE_URL") or None
        self._endpoint = Endpoint(
            model=model_name,
            base_url=base_url,
            api=api,
            system_prompt=system_prompt,
            generation_kwargs=dict(generation_kwargs),
            api_key_env=api_key_env,
            max_retries=max_retries,
            timeout=timeout,
        )
        self._concurrency = concurrency
        self.model_name = model_name
        self.answers_path = Path(answers_path or Path(output_json_filepath, "answers.sqlite"))
        self.gen_field_replace_token = gen_field_replace_token
        self.max_model_token_num = None
        self.accelerator = accelerator
        self.is_main_process = accelerator is None or accelerator.is_main_process
        self.output_json_filepath = output_json_filepath
        self.output_json_filename = output_json_filename

    def inference(
        self,
        retriever: BaseRetriever,
        ice_template: PromptTemplate | None = None,
        prompt_template: PromptTemplate | None = None,
        output_json_filepath: str | None = None,
        output_json_filename: str | None = None,
    ) -> list[str]:
        """An answer for each test row, also written to a JSON file in GenInferencer's format."""
        _, prompts = picks_and_prompts(self, retriever, ice_template, prompt_template)
        results = GenInferencerOutputHandler(len(prompts), self.accelerator)
        results.save_orgin_prompts(prompts)
        for row, answer in enumerate(self.answer(prompts)):
            results.save_prediction_and_output(answer, prompts[row] + answer, row)
        return publish(self, results, output_json_filepath, output_json_filename)

    def answer(self, prompts: Sequence[str]) -> list[str]:
        """An answer for each prompt, in order. Only prompts with no saved answer are sent, once."""
        if isinstance(prompts, str):
            raise InputError("prompts must be a list of strings, not one string")
        prompts = list(prompts)
        for index, prompt in enumerate(prompts):
            if not isinstance(prompt, str):
                raise InputError(f"prompt {index} is {prompt!r}, not a string")

        settings = self._endpoint.settings
        with AnswerStore(self.answers_path, model=self._endpoint.model, settings=settings) as store:
            saved = store.get(prompts)
            if missing := [prompt for prompt in dict.fromkeys(prompts) if prompt not in saved]:
                self._fetch(missing, store)
                saved |= store.get(missing)
        answers = [saved[prompt] for prompt in prompts]
        if empty := answers.count(""):
            warnings.warn(
                f"{empty} of {len(answers)} answers are empty; check max_tokens and stop",
                stacklevel=2,
            )
        return answers

    def _fetch(self, prompts: list[str], store: AnswerStore) -> None:
        """After a failure or Ctrl-C nothing more is sent, and answers on their way are saved."""
        stopped = threading.Event()

        def fetch(client: Any, prompt: str) -> None:
            if stopped.is_set():
                return
            try:
                store.put({prompt: self._endpoint.ask(client, prompt)})
            except BaseException:
                stopped.set()
                raise

        with self._endpoint.connect() as client, ThreadPoolExecutor(self._concurrency) as pool:
            try:
                jobs = [pool.submit(fetch, client, prompt) for prompt in prompts]
                quiet = not self.is_main_process
                for job in tqdm(as_completed(jobs), "Asking", total=len(jobs), disable=quiet):
                    job.result()
            finally:
                stopped.set()

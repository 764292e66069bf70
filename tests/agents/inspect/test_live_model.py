import inspect_ai
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import list_eval_logs, read_eval_log
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, user_message

import fpa_bayes as fpa
from fpa_bayes.data.turns import base_turns, turns_in
from tests.agents.inspect.conftest import journal
from tests.engines.live import MODEL, llama_cpp_url  # noqa: F401

pytestmark = pytest.mark.engine


def chat():
    asks = [generate(), user_message("What colour is it?"), generate()]
    return Task([Sample("Name an animal.", target="a")], solver=asks, scorer=includes())


def test_a_live_model_goes_on_from_its_recorded_turns(llama_cpp_url, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LOCAL_API_KEY", "none")
    server, run = f"{llama_cpp_url}/v1", tmp_path / "run"
    options = {"max_tokens": 12, "temperature": 1, "seed": 1, "display": "none"}
    (log,) = inspect_ai.eval(
        chat(), f"openai-api/local/{MODEL}", server, log_dir=str(tmp_path / "logs"), **options
    )
    data = fpa.collect(inspect=log, task=chat(), server=server, samples=4, in_flight=4, out=run)
    first = log.samples[0].messages[1].text
    assert base_turns(data)[0].text == first and "divergences" not in data.attrs
    rollouts = [[each for each in journal(run) if each["key"][1] == k] for k in range(3)]
    assert len({turns_in(each["text"])[0].text for each in rollouts[0]}) > 1
    assert all(0 < each["length"] <= 12 and each["prompt_length"] > 40 for each in rollouts[1])
    assert {each["length"] for each in rollouts[2]} == {0}
    samples = read_eval_log(list_eval_logs(str(run / ".inspect"))[0]).samples
    kept = [each for each in samples if not each.description.startswith("Keeps 0")]
    assert [each.messages[1].text for each in kept] == [first] * 8

import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from tests.analysis.support import mixed, one_choice, trace


def said(labels):
    return [(label, f" so {label}") for label in labels]


def forked(token=" else", correct="A"):
    other = {"prob": 0.6, "token": token, "ends": said(mixed(30, A=0.1, B=0.9))}
    before, after = said(mixed(30, A=0.4, B=0.6)), said(mixed(30, B=0.1, A=0.9))
    return one_choice(2, before, after, [other], length=6, prompt="Q:", correct_answer=correct)


def stepped(chances=(0.5, 0.9, 0.02)):
    data = trace(np.repeat(chances, 3), 300)
    return data.assign(rollout_text="Hm, " + data["rollout_outcome"].astype(object))


@pytest.mark.parametrize(
    ("correct", "texts"), [("A", [" w2 so A", " else so B"]), ("B", [" else so B", " w2 so A"])]
)
def test_the_choice_that_succeeds_is_chosen(quick, correct, texts):
    data = forked(correct=correct)
    pairs = fpa.preference_pairs(quick(data), data)
    assert pairs[["prompt", "chosen", "rejected"]].values.tolist() == [["Q: w0 w1", *texts]]
    assert pairs["low"][0] < 0.8 < pairs["high"][0]
    assert pairs["chosen_branch"][0] == (correct == "B")
    assert fpa.preference_pairs(quick(data), data, min_size=0.8).empty


def test_a_runs_text_holds_its_token_already(quick):
    data = fpa.datasets.example()
    last = fpa.preference_pairs(quick(data), data).iloc[-1]
    assert last["prompt"].endswith("The answer is (")
    assert (last["chosen"], last["rejected"]) == ("B).", "A).")


def test_without_rollouts_text_a_pair_is_its_tokens(quick):
    data = forked().drop_vars("rollout_text")
    pairs = fpa.preference_pairs(quick(data), data)
    assert pairs[["chosen", "rejected"]].values.tolist() == [[" w2", " else"]]


def test_a_token_known_only_by_its_id_is_no_training_text(quick):
    data = forked("#15465")
    with pytest.warns(fpa.FpaWarning, match="left out 1"):
        assert fpa.preference_pairs(quick(data), data).empty


def test_a_cut_off_rollout_is_not_exported(quick):
    data = forked()
    reason = np.where(data["rollout_branch"] == 1, "length", "stop")
    data = data.assign(rollout_finish_reason=("rollout", reason))
    assert fpa.preference_pairs(quick(data), data).empty


def test_success_is_never_guessed(quick):
    data = forked(correct=None)
    with pytest.raises(fpa.FpaError, match="correct answer is not known"):
        fpa.preference_pairs(quick(data), data)
    assert len(fpa.preference_pairs(quick(data), data, "B")) == 1
    unreached = forked(correct="C")
    assert fpa.step_labels(quick(unreached), unreached).empty


def test_sentences_are_paired_with_their_resamples(quick):
    pairs = fpa.preference_pairs(quick(stepped()), stepped())
    assert pairs[["chosen", "rejected"]].values.tolist() == [
        ["Step 2 is here. Hm, right", "Hm, wrong"],
        ["Hm, right", "Step 5 is here. Hm, wrong"],
    ]
    assert pairs["prompt"][0] == "Solve it.\nStep 0 is here. Step 1 is here. "


def test_steps_are_labelled_up_to_the_fatal_one(quick):
    (row,) = fpa.step_labels(quick(stepped()), stepped()).to_dict("records")
    assert row["completions"] == [f"Step {index} is here. " for index in range(6)]
    assert row["labels"] == [True] * 5 + [False]
    np.testing.assert_allclose(row["effects"], [0, 0, 0.4, 0, 0, -0.88], atol=0.07)


def test_an_unsure_sentence_joins_the_next(quick):
    data = stepped([0.9, 0.8, 0.3])
    (row,) = fpa.step_labels(quick(data), data, min_probability=0.99).to_dict("records")
    assert data.attrs["base_response"].startswith("".join(row["completions"]))
    assert max(text.count("Step") for text in row["completions"]) > 1
    assert min(row["probabilities"]) >= 0.99


@pytest.fixture
def exported(run_fpa, tmp_path):
    fpa.save(build_tree({"tokens": forked(), "sentences": stepped()}), tmp_path / "in.nc")

    def export(form, name):
        result = run_fpa("export", "in.nc", "--format", form, "--out", name, "--jobs", 1)
        assert result.code == 0, result.err
        return tmp_path / name

    return export


@pytest.mark.slow
def test_the_command_writes_both_formats_and_keeps_what_exists(exported, run_fpa):
    pairs = pd.read_json(exported("preference", "pairs.jsonl"), lines=True)
    assert pairs["question"].tolist() == ["tokens", "sentences", "sentences"]
    steps = pd.read_parquet(exported("stepwise", "steps.parquet"))
    assert steps["labels"].iloc[-1].tolist() == [True] * 5 + [False]
    again = run_fpa("export", "in.nc", "--out", "pairs.jsonl")
    assert (again.code, "exists" in again.err) == (1, True)


@pytest.mark.engine
@pytest.mark.parametrize("form", ["preference", "stepwise"])
def test_trls_own_trainers_take_a_step(exported, tmp_path, form):
    trl, torch = pytest.importorskip("trl"), pytest.importorskip("torch")
    import datasets
    import transformers

    files, cache = str(exported(form, "train.jsonl")), str(tmp_path / "cache")
    dataset = datasets.load_dataset("json", data_files=files, split="train", cache_dir=cache)
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    small = {"hidden_size": 18, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 2}
    config = transformers.AutoConfig.from_pretrained(name, **small, dtype="float32")
    settings = {
        "output_dir": str(tmp_path),
        "max_steps": 1,
        "use_cpu": True,
        "bf16": False,
        "report_to": [],
    }
    settings |= {"learning_rate": 0.01, "save_strategy": "no"}
    if form == "preference":
        model, frozen = (transformers.AutoModelForCausalLM.from_config(config) for _ in range(2))
        trainer_type, options = (
            trl.DPOTrainer,
            {"ref_model": frozen, "args": trl.DPOConfig(**settings)},
        )
    else:
        from trl.experimental.prm import PRMConfig, PRMTrainer

        model = transformers.AutoModelForTokenClassification.from_config(config)
        trainer_type, options = PRMTrainer, {"args": PRMConfig(**settings)}
    before = [weights.detach().clone() for weights in model.parameters()]
    trainer = trainer_type(
        model=model, train_dataset=dataset, processing_class=tokenizer, **options
    )
    assert len(trainer.train_dataset) == len(dataset)
    assert 0 < trainer.train().training_loss < 10
    assert not all(map(torch.equal, before, model.parameters()))

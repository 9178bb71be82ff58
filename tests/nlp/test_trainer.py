"""`AdversarialTrainer` beside the plain Trainer."""

import datasets
import pandas as pd
import pytest
import torch
from transformers import Trainer, TrainingArguments

from sparring import AT, PGD, UsageError
from sparring_nlp import AdversarialTrainer
from sparring_nlp.models.checkpoints import open_pretrained

STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


@pytest.fixture
def trainer_for(tiny_text_model, reviews, tmp_path):
    def make(kind, accumulation=1, architecture="deberta", changes=None, arguments=None, **more):
        folder = tiny_text_model(architecture, **changes or {})
        model, tokenizer, _ = open_pretrained(str(folder), ["dislike", "like"])
        frame = pd.read_csv(reviews).head(32)
        data = datasets.Dataset.from_dict(
            {**tokenizer(list(frame["text"])), "label": (frame["label"] == "like").astype(int)}
        )
        settings = {
            "per_device_train_batch_size": 8 // accumulation, "gradient_accumulation_steps": accumulation,
            "learning_rate": 0.5, "max_grad_norm": 0, "num_train_epochs": 2, "use_cpu": True, "save_strategy": "no",
            "disable_tqdm": True, "optim": "sgd",
        }  # fmt: skip
        arguments = TrainingArguments(tmp_path, **settings | (arguments or {}))
        return kind(
            model=model, args=arguments, train_dataset=data, eval_dataset=data, processing_class=tokenizer, **more
        )

    return make


def trained(trainer, **options):
    trainer.train(**options)
    return trainer.model.state_dict()


@pytest.mark.parametrize("accumulation", [1, 2])
def test_standard_gives_the_plain_trainers_weights(trainer_for, accumulation):
    ours = trained(trainer_for(AdversarialTrainer, accumulation, method="standard"))
    torch.testing.assert_close(ours, trained(trainer_for(Trainer, accumulation)), rtol=0, atol=0)


@pytest.mark.parametrize("architecture", ["deberta", "bert"])
def test_the_adversarial_loss_is_divided_by_the_accumulation_steps(trainer_for, architecture):
    plain = trained(trainer_for(Trainer, 1, architecture, STILL))
    harmless = trained(trainer_for(AdversarialTrainer, 2, architecture, STILL, method=AT(), attack=PGD(0.0)))
    attacked = trained(trainer_for(AdversarialTrainer, 2, architecture, STILL, method=AT(), attack=PGD(0.02, steps=2)))
    torch.testing.assert_close(harmless, plain, atol=1e-4, rtol=1e-3)
    assert not torch.allclose(attacked["classifier.weight"], plain["classifier.weight"], atol=1e-3)


def test_radii_get_their_indices_and_resume_with_the_trainers_checkpoint(trainer_for, tmp_path):
    options = {"method": "a3t+", "arguments": {"save_strategy": "epoch", "eval_strategy": "epoch", "bf16": True}}
    whole, resumed = trainer_for(AdversarialTrainer, **options), trainer_for(AdversarialTrainer, **options)
    expected = trained(whole)
    torch.testing.assert_close(trained(resumed, resume_from_checkpoint=str(tmp_path / "checkpoint-4")), expected)
    assert resumed.radii.visits.tolist() == [2] * 32
    assert "eval_loss" in whole.evaluate()
    with pytest.raises(UsageError, match="label_smoothing_factor"):
        trainer_for(AdversarialTrainer, arguments={"label_smoothing_factor": 0.1})


def test_a_label_that_is_no_class_is_named(trainer_for):
    trainer = trainer_for(AdversarialTrainer)
    trainer.train_dataset = trainer.train_dataset.map(lambda row: {"label": row["label"] - 1})
    with pytest.raises(UsageError, match="Labels span -1 to 0"):
        trainer.train()


def test_lora_on_a_bf16_base(trainer_for):
    import peft

    plain = trainer_for(Trainer, architecture="bert")
    options = {"args": plain.args, "train_dataset": plain.train_dataset, "processing_class": plain.processing_class}
    with pytest.raises(UsageError, match="half precision"):
        AdversarialTrainer(model=plain.model.bfloat16(), **options)
    model = peft.get_peft_model(plain.model, peft.LoraConfig(task_type="SEQ_CLS", r=2))
    trainer = AdversarialTrainer(model=model, **options)
    before = trainer.evaluate(plain.train_dataset)["eval_loss"]
    trainer.train()
    assert all((weight.dtype == torch.float32) == weight.requires_grad for weight in model.parameters())
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    answers = trainer.predict(plain.train_dataset)
    loss = torch.nn.functional.cross_entropy(torch.tensor(answers.predictions), torch.tensor(answers.label_ids))
    assert answers.metrics["test_loss"] == pytest.approx(loss.item(), abs=0.02)
    assert answers.metrics["test_loss"] != before


def test_a_wrapper_that_would_not_share_gradients_is_refused_and_data_parallel_is_named(trainer_for):
    trainer = trainer_for(AdversarialTrainer)
    with pytest.raises(UsageError, match="would not share gradients"):
        trainer._objective_for(torch.nn.Sequential(trainer.model))
    trainer.args._n_gpu = 2
    with pytest.warns(UserWarning, match="trains on one GPU"):
        trainer._objective_for(torch.nn.DataParallel(trainer.model))

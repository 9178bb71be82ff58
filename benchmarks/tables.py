"""One adversarial epoch of the MLP on Adult"""

import contextlib
import copy
import io
import logging

import torch
from art.defences.trainer import AdversarialTrainer, AdversarialTrainerMadryPGD
from torch.nn.functional import cross_entropy

import peers
from loops import job_for, loop_for
from sparring import evaluate
from sparring_tabular import TableSettings
from timing import contest, options, report_rate

flags = options(__doc__, repeats=7)
device, eps, steps, size = flags.device, 0.2, 5, 128
logging.disable(logging.WARNING)


def job_with(**changes):
    settings = TableSettings(data="adult", method="at", epochs=100, warmup_epochs=0, **changes)
    return job_for(settings)


# ART's trainer takes no mask, so all three move every encoded value.
job, valid = job_with(move_one_hot=True), job_with()
train, test = (
    split.batch(torch.arange(len(split))).to(device) for split in (job.splits.train, job.trial.tests.named["test"])
)
x, y = train.inputs["x"], train.labels
models = {name: copy.deepcopy(job.trainer.adapter.model).to(device) for name in ("bare loop", "ART", "ART, tuned")}
optimizers = {
    name: torch.optim.Adam(model.parameters(), fused=name == "ART, tuned" or None) for name, model in models.items()
}


def bare_epoch():
    model, optimizer = models["bare loop"], optimizers["bare loop"]
    for rows in torch.randperm(len(x)).split(size):
        inputs, labels = x[rows], y[rows]
        delta = (torch.randn_like(inputs) * eps / 4).clamp(-eps, eps)
        for _ in range(steps):
            (gradient,) = torch.autograd.grad(cross_entropy(model(inputs + delta.requires_grad_()), labels), delta)
            delta = (delta.detach() + eps / 2 * gradient.sign()).clamp(-eps, eps)
        optimizer.zero_grad()
        cross_entropy(model(inputs + delta), labels).backward()
        optimizer.step()


def art_epoch(name):
    classifier = peers.art_classifier(models[name], x.shape[1:], 2, optimizers[name])
    trainer = AdversarialTrainerMadryPGD(classifier, 1, size, eps=eps, eps_step=eps / 2, max_iter=steps)
    if name == "ART, tuned":  # The Madry trainer attacks 32 rows at a time, whatever its own batch size.
        trainer.attack.set_params(batch_size=size, verbose=False)
        trainer.trainer = AdversarialTrainer(classifier, trainer.attack, ratio=1.0)
    arrays = x.cpu().numpy(), torch.eye(2)[y.cpu()].numpy()

    def epoch():
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress bars.
            trainer.fit(*arrays)

    return epoch


ours, constrained = loop_for(job, device).epochs(), loop_for(valid, device).epochs()
contenders = {
    "Sparring": lambda: next(ours),
    "Sparring, valid rows only": lambda: next(constrained),
    "bare loop": bare_epoch,
}
times = contest(contenders | {name: art_epoch(name) for name in ("ART", "ART, tuned")}, device, repeats=flags.repeats)
weights = sum(weight.numel() for weight in job.trainer.adapter.parameters())
report_rate((2 * steps + 3) * 2 * weights * len(x), times["Sparring"], device, bf16=False)
for name, model in ({"Sparring": job.trainer.adapter.model} | models).items():
    result = evaluate(model, test.inputs["x"], test.labels, eps=eps, attack="pgd", batch_size=4096, progress=False)
    print(f"{name}: clean {result.clean_accuracy:.1%}, under PGD-20 {result.robust_accuracy:.1%}")

"""One epoch of A3T on SST-2 with MiniLM-L6"""

import copy

import torch
from torch.nn.functional import cross_entropy

from loops import job_for, loop_for
from sparring_nlp import TextSettings
from timing import contest, options, report_rate

flags = options(__doc__, rows=2000, repeats=1)
device, eps = flags.device, 0.002
settings = TextSettings(
    data="sst2", model="sentence-transformers/all-MiniLM-L6-v2", train_size=flags.rows + 100, validation_size=100,
    eps=eps, epochs=100, warmup_epochs=0, freeze_layers=0,
)  # fmt: skip
job = job_for(settings)
plain, loop = copy.deepcopy(job.trainer.adapter.model).to(device), loop_for(job, device)
optimizer, epochs = torch.optim.AdamW(plain.parameters(), lr=settings.lr), loop.epochs()


def plain_epoch():
    """The same passes in fp32, on random batches padded to their longest example."""
    for rows in torch.randperm(len(job.splits.train)).split(settings.batch_size):
        batch = job.splits.train.batch(rows).to(device)
        ids, mask = batch.inputs["input_ids"], batch.inputs["attention_mask"]
        plain.eval()
        with torch.no_grad():
            predicted, embedded = plain(ids, mask).logits.argmax(1), plain.get_input_embeddings()(ids)
        delta = (torch.randn_like(embedded) * eps / 2).clamp(-eps, eps) * mask[..., None]
        for _ in range(3):
            logits = plain(inputs_embeds=embedded + delta.requires_grad_(), attention_mask=mask).logits
            (gradient,) = torch.autograd.grad(cross_entropy(logits, predicted), delta)
            delta = (delta.detach() + eps / 2 * gradient.sign()).clamp(-eps, eps) * mask[..., None]
        plain.train()
        attacked = plain(inputs_embeds=plain.get_input_embeddings()(ids) + delta, attention_mask=mask).logits
        optimizer.zero_grad()
        (cross_entropy(attacked, batch.labels) + cross_entropy(plain(ids, mask).logits, batch.labels)).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()


print(f"{len(job.splits.train):,} rows.\n")
contenders = {"Sparring": lambda: next(epochs), "plain fp32 loop": plain_epoch}
times = contest(contenders, device, repeats=flags.repeats, warmup=int(device.type == "cuda"))
weights = sum(weight.numel() for weight in job.trainer.adapter.model.base_model.encoder.parameters())
# A prediction, three attack passes and two training passes come to 13 forward passes' worth of products.
report_rate(13 * 2 * weights * int(job.splits.train.lengths.sum()), times["Sparring"], device, loop.objective.bf16)
test = job.trial.tests.named["validation"].batch(torch.arange(872)).to(device)
with torch.no_grad():
    for name, model in ("Sparring", job.trainer.adapter.model), ("plain loop", plain):
        print(f"Accuracy of {name}: {(model.eval()(**test.inputs).logits.argmax(1) == test.labels).float().mean():.1%}")

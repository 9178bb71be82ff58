"""Adversarial training for image, text and tabular classifiers, and honest figures for the result.

criterion = AdversarialLoss(model, method=A3T(), attack=PGD(eps=8 / 255), bounds=(0, 1))
criterion(x, y).backward()
print(evaluate(model, x_test, y_test, eps=8 / 255, bounds=(0, 1)))
"""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that `--help` never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

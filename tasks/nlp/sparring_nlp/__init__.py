"""Text for Sparring: GLUE and text files, attacks on real text and on embeddings, and a `transformers.Trainer`."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that `--help` never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""What a recipe is made of: flags with a paper's defaults, rows of runs, and tables and figures made from them."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that `--help` never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

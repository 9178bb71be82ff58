"""The commands, each with its line of help."""

COMMANDS = {
    "demo": "Audit a model, harden it, prove it and export it, in about a minute.",
    "audit": "Measure a model that you already have: sparring audit vision|nlp|tabular --model M --data NAME|PATH",
    "train": "Train a model and measure its robustness: sparring train vision|nlp|tabular --data NAME|PATH",
    "sweep": "Train over several methods, budgets and seeds, and compare the runs.",
    "evaluate": "Attack a finished run again, and update its metrics.json and report.",
    "predict": "Classify a file of rows, or a folder of images, with a finished run.",
    "report": "Write the report of one run or audit, or a comparison of several.",
    "export": "Write a run's model as an ONNX file, which serves without PyTorch.",
}

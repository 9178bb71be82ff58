"""The commands, each with its line of help."""

COMMANDS = {
    "demo": "Standard training against A3T on scikit-learn's digits, in about a minute.",
    "train": "Train a model and measure its robustness: sparring train vision|nlp|tabular --data NAME|PATH",
    "sweep": "Train over several methods, budgets and seeds, and compare the runs.",
    "evaluate": "Attack a finished run again, and update its metrics.json and report.",
    "predict": "Classify a file of rows, or a folder of images, with a finished run.",
    "report": "Write the report of one run, or a comparison of several.",
}

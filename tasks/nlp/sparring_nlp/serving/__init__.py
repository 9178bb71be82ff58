"""The `serve.py` of a text run's export. These modules are copied into it, so they import nothing that needs torch."""

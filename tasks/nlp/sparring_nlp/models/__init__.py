"""Text models: opening, calling and exporting them."""

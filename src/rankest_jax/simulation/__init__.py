"""The model, its parameters, the form of its output, and batches of its runs."""

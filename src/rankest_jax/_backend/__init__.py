"""What lets one source run on NumPy and on JAX: namespaces, loops, batches and small algebra."""

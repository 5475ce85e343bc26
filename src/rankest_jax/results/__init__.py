"""What the verbs return: pytrees of arrays, which pickle and hold no simulator."""

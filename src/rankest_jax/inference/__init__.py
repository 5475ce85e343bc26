"""The verbs, their results and their input checks."""

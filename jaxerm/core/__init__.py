"""What every layer stands on: pytree dataclasses, users' functions, and array helpers."""

"""Users' input: checks, labels, and the way to the device and back."""

"""Times jaxerm against its peers at equal accuracy. Run `python -m benchmarks --help` in the checkout."""

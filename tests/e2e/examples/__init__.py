"""The example manifests of the systems that kerf replaces, read from the caller's checkouts.

Each system has a file, in which:

- the fixture `example_cluster` is a Cluster with the devices that the examples want;
- `manifests.py` reads the examples, and changes only images and host amounts;
- each example is one test with the fixture `applier`, marked by `tally.example()`;
- one test makes sure that no example of the checkout is left out.
"""

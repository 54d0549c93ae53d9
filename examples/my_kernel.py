"""A plug-in. Try: python -m suites.run --preset smoke --suite embedding --plugin examples/my_kernel.py"""

import suites


@suites.implementation("my-indexing", "embedding")
def embedding(input, weight, **options):
    """Takes the arguments of torch.nn.functional.embedding. Autograd supplies the backward phases."""
    if options:
        raise suites.Unsupported(f"no {', '.join(options)}")
    return weight[input]

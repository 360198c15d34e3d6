import pytest

import genesis_fn as gf


@pytest.fixture(autouse=True)
def on_the_cpu_by_default(request):
    """Rules do not depend on the device, and on a GPU each distinct eager op would compile."""
    if "device" in request.fixturenames:
        yield
    else:
        with gf.default_device("cpu"):
            yield

"""Random programs agree between the reference, eager ops, `jit` and finite differences."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from program_generator import case, cases, disagreements
from program_reference import Reference

import genesis_fn as gf
import genesis_fn.numpy as jnp

EXAMPLES = {"cpu": 250, "interpreter": 50, "gpu": 50}


def test_random_programs_agree(device):
    @settings(max_examples=EXAMPLES[device.platform], phases=[Phase.generate])
    @given(cases)
    def check(case):
        assert not list(disagreements(case, device.platform))

    check()


def test_a_seed_gives_the_same_case_again():
    first, second = case(7), case(7)
    assert first.source == second.source
    assert all(map(np.array_equal, first.args, second.args))


@pytest.mark.parametrize(("fault", "found"), [(1e-7, False), (1e-4, True), (np.nan, True)])
def test_the_reference_allows_rounding_and_nothing_more(fault, found):
    x = np.linspace(1, 2, 6, dtype=np.float32)
    reference = Reference(gf.make_program(lambda x: jnp.sin(x) * x.sum())(x), [x])
    assert any(reference.disagreements([np.sin(x) * x.sum() * np.float32(1 + fault)])) == found

import numpy as np
import pytest

from fedlantern.audit.attacks.linear_system import recover_bits


def solve_random_system(bit_count, equation_count, noise, declared_noise=None):
    generator = np.random.default_rng(0)
    bits = generator.integers(2, size=bit_count)
    effects = generator.normal(size=(bit_count, equation_count))
    measured = bits @ effects + noise * generator.normal(size=equation_count)
    return 2 * bits - 1, *recover_bits(effects, measured, declared_noise or noise)


@pytest.mark.parametrize(("bit_count", "equation_count"), [(40, 100), (60, 45), (20, 2)])
def test_exact_sums_prove_every_bit_even_from_fewer_equations(bit_count, equation_count):
    signs, _, certainty = solve_random_system(bit_count, equation_count, noise=1e-6)
    assert (certainty == signs).all()


@pytest.mark.parametrize("declared_noise", [5, 1e-6])
def test_noisy_sums_give_good_guesses_and_no_proof(declared_noise):
    signs, scores, certainty = solve_random_system(100, 200, 5, declared_noise)
    assert (np.sign(scores) == signs).mean() > 0.75
    assert not certainty.any()


def test_only_the_bits_of_pure_cells_are_proven():
    cells = np.eye(3)[np.arange(36) // 12]
    _, certainty = recover_bits(cells, np.array([12.0, 0, 5]), 1e-4)
    assert certainty.tolist() == [1] * 12 + [-1] * 12 + [0] * 12

#!/usr/bin/env python3
"""Computes the ε of Gaussian mechanisms in two ways, for the accountant's test. It needs dp-accounting and mpmath.

scripts/make_accountant_reference.py > crates/fedken/src/privacy/accountant.json
"""

import itertools
import json

import dp_accounting
import mpmath

Mechanisms = list[tuple[float, int]]
mpmath.mp.dps = 60


def by_dp_accounting(mechanisms: Mechanisms, delta: float) -> float:
    accountant = dp_accounting.pld.PLDAccountant()
    for noise, count in mechanisms:
        accountant.compose(dp_accounting.GaussianDpEvent(noise), count)
    return float(accountant.get_epsilon(delta))


def exactly(mechanisms: Mechanisms, delta: float) -> float:
    """Theorem 8 of Balle and Wang (2018), to 60 digits."""
    shift = mpmath.sqrt(sum(count / mpmath.mpf(noise) ** 2 for noise, count in mechanisms))
    low, high = mpmath.mpf(0), mpmath.mpf(10_000)
    for _ in range(100):
        middle = (low + high) / 2
        found = mpmath.ncdf(shift / 2 - middle / shift) - mpmath.exp(middle) * mpmath.ncdf(-shift / 2 - middle / shift)
        low, high = (middle, high) if found > delta else (low, middle)
    return float(high)


def main() -> None:
    alike = [
        [(noise, count)]
        for noise in (0.6, 1, 2, 3.8, 10, 30, 100)
        for count in (1, 3, 10, 100)
        if count < 40 * noise**2
    ]
    mixed = [[(7.5, 1), (9.6, 1), (4.8, 1)], [(1.2, 1), (1.6, 1), (5, 30)]]
    cases = [
        {"mechanisms": each, "delta": delta, "exact": exactly(each, delta), "pld": by_dp_accounting(each, delta)}
        for each, delta in itertools.product(alike + mixed, (1e-3, 1e-5, 1e-7, 1e-9))
    ]
    print("[" + ",\n".join(map(json.dumps, cases)) + "]")


if __name__ == "__main__":
    main()

"""How often the real decision code promotes, where the truth is known.

Run it from the repository's root: .venv/bin/python -m benchmarks.decision_rates
"""

from tests.support.simulation import promotion_rate

TRIALS = 4000
CASES = [
    ("equal arms", {"gain": 0.0}),
    ("a gain exactly at the margin", {"gain": 0.02}),
    ("the same, with three candidates", {"gain": 0.02, "candidates": 3}),
    ("a 10% gain", {"gain": 0.10}),
    ("a 10% gain, with three blocks", {"gain": 0.10, "blocks": 3}),
]

if __name__ == "__main__":
    print(f"{TRIALS} campaigns each: six blocks, 3% launch noise, drift, a 2% margin")
    for name, case in CASES:
        print(f"{promotion_rate(trials=TRIALS, **case):7.1%}  {name}", flush=True)

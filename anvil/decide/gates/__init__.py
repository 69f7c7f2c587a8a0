"""The kinds of gate, by the TOML key that chooses each."""

from anvil.decide.gates.base import GateKind
from anvil.decide.gates.fidelity import MaxDistance
from anvil.decide.gates.limit import Max, Min
from anvil.decide.gates.max_loss import MaxLoss
from anvil.decide.gates.min_gain import MinGain
from anvil.decide.gates.pass_rate import MinPassRate

GATES: dict[str, GateKind] = {
    "min_gain": MinGain(),
    "max_loss": MaxLoss(),
    "max": Max(),
    "min": Min(),
    "min_pass_rate": MinPassRate(),
    "max_distance": MaxDistance(),
}

HEALTH = "candidate-health"
RESTORATION = "exact-incumbent-restoration"
PROMOTION = "promotion"
STANDING = (HEALTH, RESTORATION, PROMOTION)

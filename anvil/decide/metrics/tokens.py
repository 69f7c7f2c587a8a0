"""What the server counted."""

import math

from anvil.decide.metrics.base import Metric, mean, ratio, single
from anvil.decide.samples import Samples


def _accept_length(samples: Samples) -> float:
    return 1 + samples.spec_accepted / samples.spec_drafts if samples.spec_drafts > 0 else math.nan


MEASURES = (
    mean(
        Metric(name="prompt_tokens_mean", unit="tokens", better=None),
        lambda samples: samples.prompt_tokens,
    ),
    mean(
        Metric(name="completion_tokens_mean", unit="tokens", better=None, counts_output=True),
        lambda samples: samples.completion_tokens,
    ),
    mean(
        Metric(name="prefix_cache_hit_avg", unit="share", better="higher"),
        lambda samples: ratio(samples.cached_tokens, samples.prompt_tokens),
    ),
    single(
        Metric(name="spec_accept_len", unit="tokens", better="higher", follows_length=True),
        _accept_length,
    ),
)

"""One GPU, shared: reading it through NVML, and deciding who may be loaded on it."""

from podbake.runtime.gpu.cards import Card, own_card, read_cards, visible_cards
from podbake.runtime.gpu.governor import Governor, Tenant

__all__ = ["Card", "Governor", "Tenant", "own_card", "read_cards", "visible_cards"]

"""One address that speaks the pod's API, and spreads the work over a fleet."""

from podbake.fleet.gateway.app import create_gateway
from podbake.fleet.gateway.reader import FleetReader

__all__ = ["FleetReader", "create_gateway"]

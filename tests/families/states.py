"""Tabletop states made from observations, which a test may change before it scores them."""

from types import SimpleNamespace

from metabench.sim.tabletop.state import Layout, distance, family_constants
from metabench.tasks.registry import find_family

LAYOUT = Layout(2, ())


class Posed(SimpleNamespace):
    substeps = 1
    reach = property(lambda s: distance(s.hand, s.object))
    way_left = property(lambda s: distance(s.object, s.goal))


def seen(obs):
    views = LAYOUT.views(obs.astype(float))
    return Posed(**views | {"previous": Posed(**views["previous"])})


def state(name, obs):
    family, s = find_family(name), seen(obs)
    vars(s).update(family_constants(family.tolerance, family.fit))
    return s

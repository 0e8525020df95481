"""The built-in families. Parameters have Stan's order, so that each also serves as a prior."""

from bayesplug import Family, hookimpl
from bayesplug_families import bounded, counts, location_scale, ordinal, positive, survival


@hookimpl
def bayesplug_families() -> list[Family]:
    modules = location_scale, positive, bounded, counts, ordinal, survival
    return [family for module in modules for family in module.FAMILIES]

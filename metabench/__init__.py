"""Fixed task sets, fast simulators that obey them, and proof that an experiment kept the rules.

import metabench as mb

benchmark = mb.ML1("pick-place", seed=0)
with mb.Sampler(benchmark.train_tasks) as sampler:
    tasks = sampler.sample_tasks()
    rollouts = sampler.collect([mb.expert(task) for task in tasks], tasks)
    print(rollouts.success.mean(), sampler.report())
"""

import lazy_loader as _lazy_loader

from metabench._util import __version__ as __version__
from metabench._util.migration import install as _install_migration
from metabench._util.notebook import HasCard as _HasCard
from metabench._util.pickling import restore as _restore  # noqa: F401  Pickles name it.
from metabench.benchmarks.catalog import register_ids as _register_ids
from metabench.families import register_built_ins as _register_built_ins
from metabench.tasks import listeners as _listeners

# Each name loads its module on first use, so that a program or a worker pays only for what it uses.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_listeners.ON_LOOK_UP.append(_register_built_ins)
_HasCard._make_card = lambda shown: __getattr__("viz").cards.to_html(shown)
_register_ids()
_install_migration()

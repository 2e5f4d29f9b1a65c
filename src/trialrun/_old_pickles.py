"""Finding the classes that stored pickles name by a module that has since moved.

Users' checkpoints and saved models hold pickles of `Flags`, `Trained` and hooks. Their own code
loads those, so only the import system can tell `pickle` where a class is now.
"""

import sys

# Each module's earlier name, and its present one. An earlier package needs an entry too.
_HOMES = {
    "trialrun._loop.learner": "trialrun._tabular",
    "trialrun._loop.learner.inputs": "trialrun._tabular.inputs",
    "trialrun._loop.learner.keras": "trialrun._tabular.keras",
    "trialrun._loop.learner.targets": "trialrun._tabular.targets",
    "trialrun._loop.learner.torch": "trialrun._tabular.torch",
    "trialrun._loop.learner.trained": "trialrun._tabular.trained",
    "trialrun._space": "trialrun._search",
    "trialrun._space.domains": "trialrun._search.domains",
    "trialrun._space.flag": "trialrun._flags.flag",
    "trialrun._space.search": "trialrun._search.search",
    "trialrun._store.diff": "trialrun._store.catalog.diff",
    "trialrun._store.history": "trialrun._store.read.history",
    "trialrun._store.media": "trialrun._store.read.media",
    "trialrun._store.tables": "trialrun._store.catalog.tables",
    "trialrun.hooks._goal": "trialrun.hooks._patience",
}

TYPE_CHECKING = False  # `import trialrun` loads this file, and `typing` is slow to import

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _MovedModules:
    """An import hook, which makes each earlier module with the contents of its present one."""

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in _HOMES:
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from importlib import import_module

        for name, value in vars(import_module(_HOMES[module.__name__])).items():
            if not name.startswith("__"):
                setattr(module, name, value)


sys.meta_path.append(_MovedModules())

"""Names a new plugin, and writes its files."""

import re
import shutil
from dataclasses import asdict, dataclass
from importlib.metadata import entry_points
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from bayesplug.errors import PluginError, StorageError
from bayesplug.registry.registry import default_registry

_LONGEST_NAME = 40
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "spec.yaml": "spec.yaml",
    "simulated.csv": "simulated.csv",
    "hooks.py": "src/$module/__init__.py",
    "family.py": "src/$module/family.py",
    "model.py": "src/$module/model.py",
    "model_test.py": "tests/test_model.py",
    "conformance_test.py": "tests/test_conformance.py",
}
"""Each template, and where it goes."""


@dataclass(frozen=True)
class Names:
    """What the templates are filled with. The entry point is named as the model is."""

    model: str
    family: str
    module: str
    distribution: str

    @classmethod
    def of(cls, name: str) -> "Names":
        """Only a name that means the same in Python, TOML, YAML, a path and a shell is taken."""
        if len(name) > _LONGEST_NAME:
            raise PluginError(f"a plugin's name has at most {_LONGEST_NAME} characters, not {len(name):,}. Shorten it.")
        model = name.replace("-", "_").removeprefix("bayesplug_")
        if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", model):
            raise PluginError(
                f"{name!r} can't be a plugin's name. Start with a letter, and use a to z and digits, with - or _ "
                "between words, as in time_to_relapse."
            )
        return cls(model, f"{model}_frechet", f"bayesplug_{model}", f"bayesplug-{model.replace('_', '-')}")

    def require_free(self) -> None:
        registry = default_registry()
        offers = [*registry.offers("models"), *registry.offers("families"), *registry.offers("backends")]
        owners = {point.name: point.value for point in entry_points(group="bayesplug")}
        owners |= {offer.name: offer.provider for offer in offers}
        for name in (self.model, self.family):
            if name in owners:
                raise PluginError(f"the name {name} is taken by {owners[name]}. Choose another.")
        if find_spec(self.module):
            raise PluginError(f"there is a module called {self.module} already. Choose another name.")


def write_plugin(name: str, parent: Path = Path()) -> Path:
    """Write an installable package in the new folder `parent / name`, whole or not at all, and return the folder."""
    names = Names.of(name)
    names.require_free()
    folder, fields = parent / name, asdict(names)
    try:
        folder.mkdir()
        try:
            for template, place in _FILES.items():
                text = files(__package__).joinpath("templates", f"{template}.in").read_text(encoding="utf-8")
                path = folder / Template(place).substitute(fields)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(Template(text).substitute(fields), encoding="utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except FileExistsError:
        raise StorageError(f"{folder} exists already, and was left as it is. Choose another name.") from None
    except OSError as error:
        raise StorageError(f"can't write {folder}: {error.strerror}. Work in a folder that you can write to.") from None
    return folder

import subprocess
import sys
from importlib.metadata import EntryPoint

import pytest

from bayesplug import Backend, Family, hookimpl
from bayesplug.errors import PluginError
from bayesplug.registry import registry as module
from bayesplug.registry.registry import Registry, default_registry

PLUGIN = """
from bayesplug import Family, hookimpl

@hookimpl
def bayesplug_families():
    return [Family(name="mine", parameters={}, log_density="-y")]
"""
BROKEN = {
    "No module named 'absent_library'": "import absent_library",
    "Did you mean bayesplug_families?": PLUGIN.replace("bayesplug_families", "bayesplug_familes"),
    "ZeroDivisionError": PLUGIN.replace("return [", "return [1 / 0, "),
    "but gave int": PLUGIN.replace("return [", "return [1, "),
    "must return a list of Family, not Family": PLUGIN.replace("[", "").replace("]", ""),
    "not NoneType": PLUGIN.replace("return ", ""),
    "not marked as a hook": PLUGIN.replace("@hookimpl", ""),
    "SystemExit": "raise SystemExit(1)",
}


def family(name, density="-y"):
    return Family(name=name, parameters={}, log_density=density)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.syspath_prepend(tmp_path)
        # Different distributions may give their entry points the same name.
        monkeypatch.setattr(module, "entry_points", lambda group: [EntryPoint("x", name, group) for name in sources])
        return Registry()

    return install


@pytest.mark.parametrize("reason", BROKEN)
def test_a_broken_plugin_is_reported_and_the_rest_keep_working(install, reason):
    registry = install(a_bad_plugin=BROKEN[reason], a_good_plugin=PLUGIN)
    assert reason in registry.broken["a_bad_plugin"]
    assert registry.family("mine").log_density == "-y"
    with pytest.raises(PluginError, match=r"Did you mean mine\?.*a_bad_plugin is broken"):
        registry.family("mime")


def test_a_name_offered_twice_is_an_error_when_used_that_names_both_providers(install):
    registry = install(first_plugin=PLUGIN, second_plugin=PLUGIN)
    assert [offer.provider for offer in registry.offers("families")] == ["first_plugin", "second_plugin"]
    with pytest.raises(PluginError, match="first_plugin and by second_plugin"):
        registry.family("mine")


def test_an_instance_registered_again_replaces_the_one_of_its_kind():
    registry = Registry(installed=False)
    registry.register(family("mine"), Backend("mine", "", object), family("mine", "-2 * y"))
    assert registry.family("mine").log_density == "-2 * y"
    assert registry.backend("mine").load is object


def test_a_file_registered_again_is_read_again(tmp_path):
    registry, path = Registry(installed=False), tmp_path / "my plugin.py"
    for density in ("-y", "+y"):
        path.write_text(PLUGIN.replace("-y", density))
        registry.register(path)
        assert registry.family("mine").log_density == density


def test_two_objects_of_one_class_are_two_plugins():
    class Plugin:
        def __init__(self, name):
            self.name = name

        @hookimpl
        def bayesplug_families(self):
            yield family(self.name)

    registry, first = Registry(installed=False), Plugin("a")
    registry.register(first, Plugin("b"), first)
    assert [offer.name for offer in registry.offers("families")] == ["a", "b"]


def test_registering_a_broken_plugin_by_hand_is_an_error(tmp_path):
    registry = Registry(installed=False)
    with pytest.raises(PluginError, match="no Python file"):
        registry.register(tmp_path / "absent.py", family("mine"))
    assert registry.family("mine").name == "mine"


def test_the_built_ins_arrive_through_entry_points():
    assert default_registry() is default_registry()
    assert "bayesplug_families" in {offer.provider for offer in default_registry().offers("families")}


def test_the_registry_and_the_spec_reader_import_no_numpy():
    code = "import sys, bayesplug.registry.registry, bayesplug.spec.source; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

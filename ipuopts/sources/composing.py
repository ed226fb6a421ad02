"""Have Hydra compose a file that has a defaults list, and give each value the line that it came from.

A config never runs code, so Hydra gets only folders of YAML to look in: its own `compose` would import each `pkg://`
of `hydra.searchpath`, and any plugin that it finds, and call any resolver that the program has registered.
This module needs the `hydra` extra.
"""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Iterator

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra.errors import MissingConfigException
from hydra.plugins.config_source import ConfigResult
from omegaconf import Container, OmegaConf
from omegaconf.basecontainer import BaseContainer

from ipuopts.diagnostics import ERROR, ConfigError, Diagnostic, Origin
from ipuopts.options.schema.nodes import NODES, Plain, Scalar, Sequence, Table, placed_like, table_like, to_python
from ipuopts.sources.evidence import says_ipu
from ipuopts.sources.objects import as_map
from ipuopts.sources.presets import preset_path
from ipuopts.sources.text import MOST_BYTES, ReadBytes, read_text
from ipuopts.sources.yaml_limits import MOST_REPEATED, repeats_too_much
from ipuopts.sources.yaml_tree import Tree, parse_yaml
from ipuopts.wording import shown

_MOST_LOOKUPS = 20_000
_MOST_MISSING = 32
_MOST_REFERENCES = 5000


def compose(tree: Tree, origin: Origin, read_bytes: ReadBytes | None) -> Tree:
    """Return the config that Hydra makes of a file. If it makes none, return the file with that problem."""
    root: Any = tree.root
    files = _Files(root, origin, read_bytes)
    try:
        with _as_hydra_runs_today(), _filling_in_safely(origin):
            composed, defaults = _composed(files)
    except ConfigError as error:
        return tree._replace(problems=[*tree.problems, *error.diagnostics])
    except Exception as error:  # Hydra and OmegaConf raise all sorts
        cause = "its defaults lead back to themselves" if isinstance(error, RecursionError) else str(error)
        files.report(root["defaults"], f"Hydra cannot compose this file: {' '.join(cause.split())[:300]}")
        return tree._replace(problems=[*tree.problems, *files.unread])
    written = [(root, str(origin.file))]
    for default in defaults:
        if default.config_path in files.trees:
            content, path = files.trees[default.config_path]
            for key in reversed(default.package.split(".") if default.package else []):
                content = table_like({key: content}, content)
            written.append((content, path))
    composed.pop("hydra", None)
    whole = _placed(composed, written, written[0])
    placed_like(whole, root).file = str(origin.file)  # the config starts in its own file, whichever is merged last
    return Tree(whole, [*files.problems, *files.unread])


def _composed(files: _Files) -> tuple[dict[Any, Any], list[Any]]:
    """Return the config with its `${...}` filled in, and its defaults in the order of their merging."""
    while True:
        repository = CachingConfigRepository(_Repository(files))
        try:
            defaults = create_defaults_list(repository, files.primary, [], prepend_hydra=False, skip_missing=False)
            loader = ConfigLoaderImpl(ConfigSearchPathImpl())
            composed = loader._compose_config_from_defaults_list(defaults.defaults, repository)
            return dict(as_map(composed) or {}), defaults.defaults
        except MissingConfigException as error:
            if error.missing_cfg_file in files.stand_ins or len(files.stand_ins) == _MOST_MISSING:
                raise
            files.stand_in_for(str(error.missing_cfg_file))


@contextlib.contextmanager
def _as_hydra_runs_today() -> Iterator[None]:
    """Use the version base that a running application has set, or else the latest, and leave none behind."""
    base = version.VersionBase.instance()
    before = base.version_base
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not hasattr(before, "major"):
            version.setbase(None)
        try:
            yield
        finally:
            base.version_base = before


@contextlib.contextmanager
def _filling_in_safely(origin: Origin) -> Iterator[None]:
    """Leave OmegaConf only its own resolvers, and limit what `${...}` may come to: `${a}${a}` doubles at each step.

    It has no setting for either, so both are changed for as long as this lasts.
    """
    resolvers, resolve = BaseContainer._resolvers, Container.resolve_parse_tree
    references = characters = 0

    def require_modest() -> None:
        if references > _MOST_REFERENCES or characters > MOST_BYTES:
            message = f"its ${{...}} come to more than {_MOST_REFERENCES:,} references or {MOST_BYTES >> 20} MiB"
            raise ConfigError.at(origin, "input-too-large", message)

    def counted(*args: Any, **kwargs: Any) -> Any:
        nonlocal references, characters
        references += 1
        require_modest()
        value = resolve(*args, **kwargs)
        characters += len(str(value))
        require_modest()
        return value

    OmegaConf.clear_resolvers()
    setattr(Container, "resolve_parse_tree", counted)  # noqa: B010
    try:
        yield
    finally:
        BaseContainer._resolvers = resolvers
        setattr(Container, "resolve_parse_tree", resolve)  # noqa: B010
        require_modest()  # OmegaConf wraps what `counted` raises, and the value then just stays as written


class _Files(FileConfigSource):  # type: ignore[misc]
    """The YAML files of a config's folders, read within ipuopts' limits."""

    def __init__(self, root: Mapping[str, Any], origin: Origin, read_bytes: ReadBytes | None) -> None:
        self._root, self._origin, self._read_bytes = root, origin, read_bytes
        self._file = str(origin.file)
        folder = self._config_folder()
        super().__init__("main", os.path.abspath(folder))
        self._folders = [folder]
        self.primary = Path(os.path.relpath(self._file, folder or os.curdir)).with_suffix("").as_posix()
        self.stand_ins: dict[str, str] = {}
        """The text that stands for each config that has no file."""
        self.trees: dict[str, tuple[object, str]] = {}
        """The root and the path of each config that was read."""
        self.problems: dict[Diagnostic, None] = {}
        self.unread: list[Diagnostic] = []
        self._lookups = 0

    def _config_folder(self) -> str:
        """That is the file's own, unless its defaults name groups such as `/ipu` in a folder above it."""
        own = os.path.dirname(self._file)
        names = [name[1:] for item in self._root["defaults"] for name in _names_in(item) if name.startswith("/")]
        for levels in range(len(Path(os.path.abspath(self._file)).parents) if names else 0):
            folder = os.path.join(own, *[os.pardir] * levels)
            paths = [os.path.join(folder, name) for name in names]
            if any(os.path.exists(path) or os.path.exists(path + ".yaml") for path in paths):
                return os.path.normpath(folder) if levels else own
        return own

    def _path_of(self, name: str) -> str | None:
        if name == self.primary:
            return self._file
        paths = (os.path.normpath(os.path.join(folder, self._normalize_file_name(name))) for folder in self._folders)
        return next(filter(os.path.isfile, paths), None)

    def is_config(self, config_path: str) -> bool:
        self._lookups += 1
        if self._lookups > _MOST_LOOKUPS:
            raise ConfigError.at(self._origin, "input-too-large", "its defaults name too many files")
        return config_path in self.stand_ins or self._path_of(config_path) is not None

    def is_group(self, config_path: str) -> bool:
        return any(os.path.isdir(os.path.join(folder or os.curdir, config_path)) for folder in self._folders)

    def list(self, config_path: str, results_filter: Any) -> Any:
        return []  # Hydra wants it only for a message

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._path_of(config_path)
        text = read_text(path, self._read_bytes) if path else self.stand_ins[config_path]
        if path:
            tree = parse_yaml(text, Origin("file", path))
            if repeats_too_much([tree.root]):
                message = f"aliases repeat more than {MOST_REPEATED:,} values, which Hydra would write out"
                raise ConfigError.at(Origin("file", path), "input-too-large", message)
            self.trees[config_path] = (tree.root, path)
            self.problems.update(dict.fromkeys(tree.problems))
        config: Any = OmegaConf.create(text)
        if OmegaConf.is_dict(config) and OmegaConf.is_list(config.get("defaults")):
            config.defaults = self._defaults_of(config, config_path)
        if config_path == self.primary:
            folders = (re.sub("^file://", "", one) for one in OmegaConf.select(config, "hydra.searchpath") or ())
            self._folders[1:] = [folder for folder in folders if "://" not in folder]
        return ConfigResult(self.provider, self.full_path(), config, self._get_header_dict(text[:512]))

    def _defaults_of(self, config: Any, name: str) -> Any:
        """Give each `override` something to override, where that is in a file that is not here.

        An experiment overrides the main file's choices. Any file may override Hydra's own, which set no option.
        """
        is_experiment = name == self.primary and "/" in name
        slots, items = [], []
        for item in OmegaConf.to_container(config.defaults) or ():
            is_for_hydra = name.startswith("hydra/") or any(re.match("/?hydra/", one) for one in _names_in(item))
            key = next(iter(item), "") if isinstance(item, dict) else ""
            if key.startswith("override ") and (is_for_hydra or is_experiment):
                slots.append({key.split()[-1]: None})
            items.append({key: None} if key and is_for_hydra else item)
        return [*slots, *items]

    def stand_in_for(self, name: str) -> None:
        """Let Hydra go on without a config that has no file."""
        group, _, choice = name.rpartition("/")
        is_preset = says_ipu(group) and preset_path(choice.partition(":")[0])  # as `ipuopts.hydra.register` offers
        self.stand_ins[name] = f"extends: {shown(choice)}" if is_preset else ""
        if not is_preset:
            item = next((item for item in self._root["defaults"] if choice in str(item)), self._root["defaults"])
            self.report(item, f"defaults names {shown(name)}, which went unread: there is no such file")

    def report(self, node: object, message: str) -> None:
        fix = "check the config that `--cfg job` prints, or add ignore: [unread-defaults] if no option is lost"
        self.unread.append(Diagnostic.at(self._origin.at(node), "unread-defaults", ERROR, message, "defaults", fix))


class _Repository(ConfigRepository):  # type: ignore[misc]
    """The files, and the configs that a running application has stored."""

    def __init__(self, files: _Files) -> None:
        self.sources = [files, StructuredConfigSource("schema", "structured://")]

    def __deepcopy__(self, memo: dict[int, Any]) -> _Repository:
        return self  # Hydra works on a copy, and what it reads has to be known here


def _names_in(item: object) -> list[str]:
    """Return the config or the groups that an item of a defaults list names, without keywords and packages."""
    keys = item if isinstance(item, Mapping) else [item]
    return [str(key).split(" ")[-1].partition("@")[0] for key in keys]


def _placed(value: Any, written: list[tuple[Any, str]], around: tuple[Any, str]) -> Any:
    """Return a composed value as nodes. `written` has what each file gave for it, with that file's path, in order."""
    model, file = written[-1] if written else around
    node: Any
    if isinstance(value, dict):
        node, keys = Table(), {}
        inner: dict[str, list[tuple[Any, str]]] = {}
        node.merged = frozenset()
        for table, path in written:
            for key, item in table.items() if isinstance(table, Mapping) else ():
                if item != "???" or key not in inner:  # which leaves the earlier value
                    inner.setdefault(key, []).append((item, path))
                    keys[key] = (key if isinstance(key, NODES) else item, path)
        for key, item in value.items():
            place = keys.get(str(key), (model, file))
            node[_placed(key, [], place)] = _placed(item, inner.get(str(key), []), place)
    elif isinstance(value, list):
        items = model if isinstance(model, list) and len(model) == len(value) else [model] * len(value)
        node = Sequence(_placed(item, [(twin, file)], around) for item, twin in zip(value, items))
    elif type(model) is Plain and written and to_python(model) == value:
        node = Plain(model)
    else:
        node = Scalar(value) if isinstance(value, (str, os.PathLike)) else Plain(shown(value))
    placed_like(node, model).file = file
    return node

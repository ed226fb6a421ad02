"""A config in a form to keep: complete YAML, a standalone function, a launch line, or JSON data."""

from __future__ import annotations

import enum
import json
import os
import shlex
from collections.abc import Sequence, Set
from typing import Any, Iterable

import yaml

from ipuopts.caching import with_own_cache
from ipuopts.config import Config
from ipuopts.config.internal import layer_of, start_of
from ipuopts.config.loading import Loader
from ipuopts.diagnostics import ConfigError, Mode, Origin
from ipuopts.options.meta import FORMAT_VERSION
from ipuopts.options.schema.kinds import unboxed
from ipuopts.options.schema.nodes import plain_value
from ipuopts.redaction import without_secrets
from ipuopts.rules.assembling import job_of
from ipuopts.sdk.hardware import MOST_IPUS_PER_PROCESS, fewest_processes, rounded_up
from ipuopts.sdk.setters import calls_for
from ipuopts.sdk.settings import TEMPORARY_FILE, Settings
from ipuopts.sources.objects import as_list, as_map
from ipuopts.sources.yaml_limits import MOST_REPEATED, repeats_too_much
from ipuopts.values import thaw
from ipuopts.wording import printable

_DEEPEST_PLAIN_DATA = 60
# As in the multi-host scripts of graphcore/examples. The shell stops at a variable that is not set, and says why.
_ACROSS_HOSTS = (
    '--host "${HOSTS:?the hosts, with commas; their number must divide the instances}"',
    '--vipu-server-host "${VIPU_SERVER:?the host of the V-IPU controller}"',
    '--vipu-partition "${PARTITION:?the name of the V-IPU partition}"',
    "--vipu-server-timeout 3600",
    '--mpi-global-args="--mca oob_tcp_if_include ${TCP_IF_INCLUDE:?the interface or subnet that joins the hosts} '
    '--mca btl_tcp_if_include $TCP_IF_INCLUDE"',
    '--mpi-local-args="-x OPAL_PREFIX -x LD_LIBRARY_PATH -x PATH -x PYTHONPATH -x CPATH -x POPLAR_SDK_ENABLED '
    '-x IPUOF_VIPU_API_TIMEOUT=3600"',
)


class _Dumper(yaml.SafeDumper):
    """Quotes what our reader, unlike YAML 1.1, would take for something other than text, such as `1e-4` or `None`."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        is_bare = isinstance(plain_value(text), str) and text.isascii() and text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_bare else '"')

    def represent_items(self, items: list[Any]) -> yaml.Node:
        is_flat = not any(isinstance(item, (list, dict)) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=2**16)


def plain_data(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Return an application's value as data that YAML and JSON can hold; any other object becomes its text."""
    value = value.value if isinstance(value, enum.Enum) else unboxed(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    items = as_map(value)
    is_open = id(value) not in within and len(within) < _DEEPEST_PLAIN_DATA  # else it holds itself, or is too deep
    if items is not None and is_open and not isinstance(value, tuple):
        return {
            key if type(key) in (int, str) else str(key): plain_data(item, (*within, id(value)))
            for key, item in items.items()
        }
    if isinstance(value, (Sequence, Set)) and is_open and not isinstance(value, (str, bytes, bytearray, range)):
        return [plain_data(item, (*within, id(value))) for item in as_list(value)]
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str.__str__(str(value))


def complete(config: Config) -> dict[str, Any]:
    """Return all that a config holds but its secrets, as data that loads to the same options by itself."""
    if repeats_too_much(raw for raw, _ in layer_of(config).extra.values()):
        message = f"aliases repeat more than {MOST_REPEATED:,} of the application's values, too many to write out"
        raise ConfigError.at(start_of(config), "input-too-large", message, fix="leave those keys out with unset")
    data = {"version": FORMAT_VERSION, **config.to_dict(), "tuning": config.tuning}
    # Kept apart, so that an option of a later release never takes one for itself, or for a typo.
    own = {key: plain_data(value) for key, value in config.extra.items()}
    own = {key: value for key, value in own.items() if key not in data or (key != "data" and data[key] != value)}
    return _shareable({**data, "application_keys": own} if own else data)


def _shareable(data: dict[str, Any]) -> dict[str, Any]:
    return dict(without_secrets(data))


def extension(parent: str, config: Config) -> dict[str, Any]:
    """Return the few keys that make `config` of the source named `parent`, which they extend."""
    data: dict[str, Any] = {"extends": parent, "replicas": config.replicas}
    inherited = Loader().load(data)
    data.update({key: thaw(value) for key, value in config.given.items() if inherited.given.get(key) != value})
    own = {key: plain_data(value) for key, value in config.extra.items() if inherited.extra.get(key) != value}
    if own:
        data["application_keys"] = own
    extended = Loader().load(data)
    left_over = [key for key in (*extended.given, *extended.extra) if key not in (*config.given, *config.extra)]
    unset = list(dict.fromkeys([*data.pop("unset", ()), *left_over]))
    if unset:
        data["unset"] = unset
    if Loader().load(data) != config:
        message = f"a file that extends {parent} cannot say all that the overrides do"
        raise ConfigError.at(Origin("override"), "invalid-value", message, fix="--format yaml")
    return _shareable(data)


def batch_figures(config: Config) -> dict[str, int]:
    names = ("micro_batch_size", "device_iterations", "gradient_accumulation", "replicas", "global_batch_size")
    return {name: getattr(config, name) for name in names}


def options_data(options: Any) -> dict[str, Any]:
    """Return `toDict()` with `auto_stage`, as it is after a trip through JSON."""
    data = {key: value for key, value in options.toDict().items() if not callable(value)}
    data["auto_stage"] = Settings.of(options).poptorch["auto_stage"]
    plain: dict[str, Any] = json.loads(json.dumps(data, default=plain_data))
    return plain


def python_function(config: Config, mode: Mode) -> str:
    plan = with_own_cache(job_of(config, mode))
    calls = [f"    opts.{call}" for call in calls_for(plan.settings, plan.poptorch_written, plan.popart_written)]
    needs_tempfile = plan.settings.popart.get("saveInitializersToFile") == TEMPORARY_FILE
    source = ascii(config.name)[1:-1] if config.name else "a config"
    lines = [
        *(["import tempfile", ""] if needs_tempfile else []),
        "import poptorch",
        "",
        "",
        f"# Exported by ipuopts from {source}, for {mode}.",
        "def build_options():",
        "    opts = poptorch.Options()",
        *calls,
        "    return opts",
    ]
    return "\n".join(lines) + "\n"


def poprun_line(config: Config, script_arguments: Iterable[str]) -> str:
    """Return the launch line of one mode's config, with enough instances for 64 IPUs a process.

    More than 64 IPUs are several racks, each an IPU-link domain with hosts of its own.
    """
    replicas, each = config.replicas, config.ipus_per_replica
    instances = max(config.distributed_processes or 1, fewest_processes(replicas, each))
    words = ["poprun", "--num-instances", instances, "--num-replicas", replicas, "--ipus-per-replica", each]
    if config.model_cache_path:
        words.append(f"--executable-cache-path={config.model_cache_path}")
    racks = replicas * rounded_up(each) // MOST_IPUS_PER_PROCESS
    launcher = [_shell_word(str(word)) for word in words]
    if racks > 1:
        launcher += [f"--num-ilds {racks}", *_ACROSS_HOSTS]
    return (
        " ".join([*launcher, "python", "train.py", *map(_shell_word, without_secrets(list(script_arguments)))]) + "\n"
    )


def _shell_word(text: str) -> str:
    if printable(text) == text:
        return shlex.quote(text)
    octal = "".join(f"\\{byte:03o}" for byte in text.encode("utf-8", "backslashreplace"))
    return f"\"$(printf '{octal}')\""

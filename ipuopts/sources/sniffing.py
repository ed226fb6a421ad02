"""Whose file this is, judged by its text alone, since another tool's need not even parse."""

from __future__ import annotations

import re

from ipuopts.options.evidence import Evidence, evidence_of_name, says_ipu, says_only_ipu
from ipuopts.sources.text import MOST_BYTES

_START = 65536
_COMMENT = re.compile(rb"(?<!\S)#.*")
# Tools whose files have `replicas`, accumulation or `extends` too, and what gives each away.
_OTHER_TOOLS = {
    "Kubernetes": rb"\bapiVersion[\"']?:|\{\{-? *\.Values\b|\b(?:imagePullSecrets|nodeSelector|pullPolicy):"
    rb"|\bimage:[\s{]+(?:repository|registry):",
    "DeepSpeed": rb"\b(?:zero_optimization|train_micro_batch_size_per_gpu|deepspeed_config)[\"']?:",
    "GitLab CI": rb"(?s)\A(?=.*\bscript:).*\bextends: *\[?[\"']?\.\w[\w-]*(?![\w./-])",
    "a CPU, GPU or TPU": rb"\baccelerator[\"']?:[\s{]*(?:[\"']?type[\"']?: *)?[\"']?(?:[cgt]pu|cuda)\b"
    rb"|\baccelerator:[ \t]*\r?\n(?:[ \t].*\n)*?[ \t]+type: *[\"']?[cgt]pu\b",
}


def other_tool_of(path: str) -> str | None:
    """Return what a file is plainly meant for, if that is not the IPU and no key in it says otherwise."""
    try:
        text = _text_of(path)
    except OSError:
        return None
    start = _COMMENT.sub(b"", text[:_START])
    tool = next((name for name, mark in _OTHER_TOOLS.items() if re.search(mark, start)), None)
    if tool is None or re.search(rb"(?i)\baccelerator\W+(?:type\W+)?ipu\b", start):
        return None
    keys = _keys_in(_COMMENT.sub(b"", text))
    if any(evidence_of_name(key) == Evidence.CERTAIN for key in keys):
        return None
    may_get_options = any(says_ipu(key) or key in ("extends", "defaults", "key_map") for key in keys)
    return None if may_get_options and tool != "GitLab CI" else tool  # a job may be named for the IPU


def looks_like_a_config(path: str) -> bool:
    """Judge by its text a file that could not be parsed. Other tools' files are not ours to fault."""
    try:
        text = _text_of(path)
    except OSError:
        return True
    evidence = [evidence_of_name(name) for name in _keys_in(text)]
    if Evidence.CERTAIN in evidence or evidence.count(Evidence.LIKELY) > 1:
        return True
    # One that other tools have too counts near the top level of a file that was written by hand.
    starts = re.findall(rb"^(?:\xef\xbb\xbf)?[ \t{\[\"']{0,5}([\w-]+)[\"' ]*[:=\]]", text[:_START], re.MULTILINE)
    is_small = len(text) < 2**20
    return is_small and any(
        evidence_of_name(name) == Evidence.LIKELY or says_only_ipu(name) or (name == "extends" and ".json" not in path)
        for name in map(bytes.decode, starts)
    )


def _text_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(MOST_BYTES).replace(b"\0", b"")  # a key is ASCII in every encoding, once the padding is gone


def _keys_in(text: bytes) -> set[str]:
    return {name.decode() for name in set(re.findall(rb"(?<![\w-])([A-Za-z][\w-]{2,60})[\"' ]{0,4}[:=(\]]", text))}

"""A seeded fuzzer for both formats: `python file_fuzzer.py FOLDER ROUNDS [SEED]`.

A damaged file must give a `FileFormatError` or what the whole file gives. One whose description was
changed on purpose, with its checksum made good, must give that error or a program that can be used.
"""

import copy
import json
import random
import resource
import sys
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import genesis_fn as gf
from genesis_fn.export import FileFormatError, ValidationError
from genesis_fn.primitives.core import unwrap

SAMPLES = Path(__file__).parent / "samples"
CODE = "\"'\nimport os; os._exit(42) # {0.__class__} %s"
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 3, 2**31, 2**62, 10**30, 0.5, float("nan"), "", CODE, "batch"),
    *([], [[]], {}, [1, 2], ["//", 1, 0], ["*", *[2**40] * 50], {"dtype": "bool", "bytes": "ff"}),
]


def parts(content):
    """A file's header, its description, and its data."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    return header, json.loads(header["__metadata__"]["genesis_fn"]), content[end:]


def assembled(header, description, data):
    text = description if isinstance(description, str) else json.dumps(description)
    metadata = {"genesis_fn": text, "genesis_fn.crc32": str(zlib.crc32(text.encode()))}
    encoded = json.dumps({**header, "__metadata__": metadata}).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def damaged(content, rng):
    at = rng.choice([rng.randrange(8), rng.randrange(len(content)), len(content) - 1])
    noise = rng.randbytes(rng.choice([1, 1, 8]))
    return rng.choice(
        [
            content[:at],
            content + noise,
            content[:at] + noise + content[at:],
            content[:at] + noise + content[at + len(noise) :],
            content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :],
        ]
    )


def rewritten(content, rng):
    header, description, data = parts(content)
    everywhere = list(places(description if rng.random() < 0.9 else header))
    node, key = rng.choice(everywhere)
    alike = [other[k] for other, k in everywhere if k == key]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = copy.deepcopy(rng.choice(rng.choice([ODD_VALUES, alike])))
    return assembled(header, description, data)


def opened(path, is_program):
    """What a user would get, in a form that can be compared."""
    if not is_program:
        leaves, structure = gf.tree.flatten(gf.load(path))
        leaves = [x.data if isinstance(x, gf.random.KeyArray) else x for x in leaves]
        values = [np.asarray(x if isinstance(x, str) else unwrap(x)[0]) for x in leaves]
        return structure, [(x.shape, x.dtype, x.tobytes()) for x in values]
    f = gf.export.load(path)
    assert "os._exit" not in str(f.program)
    if f.conditions:  # the symbolic sample has no loop that a change could make endless
        with suppress(ValidationError, MemoryError):
            gf.export.validate(path)
    return repr(f), str(f.program)


def fuzz(folder, rounds, seed=0):
    rng, path, outcomes = random.Random(seed), Path(folder) / "fuzzed.safetensors", Counter()
    for sample in sorted(SAMPLES.iterdir()):
        content, is_program = sample.read_bytes(), sample.name.startswith("program")
        original = opened(sample, is_program)
        for change in (damaged, rewritten) * rounds:
            path.write_bytes(change(content, rng))
            try:
                result = opened(path, is_program)
            except FileFormatError as refusal:
                assert path.name in str(refusal) and len(str(refusal)) < 1000
                outcomes["refused"] += 1
            else:
                assert change is rewritten or result == original
                outcomes["opened"] += 1
    return outcomes


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    print(json.dumps(fuzz(sys.argv[1], *map(int, sys.argv[2:]))))

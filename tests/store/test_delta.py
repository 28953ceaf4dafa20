import io
import random

import pytest

from fumehood.store import delta

KB = 1024
A, B, C, D = (random.Random(seed).randbytes(2048 * KB) for seed in range(4))


def stored(tmp_path, *versions):
    """Write the last version whole, and each other as its delta from the next."""
    paths = [tmp_path / str(number) for number in range(len(versions))]
    paths[-1].write_bytes(versions[-1])
    for path, old, new in zip(paths, versions, versions[1:], strict=False):
        with path.open("wb") as file:
            delta.write(io.BytesIO(old), io.BytesIO(new), file)
    return paths


def rebuilt(path, paths):
    delta.rebuild(path, paths, target := io.BytesIO())
    return target.getvalue()


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        (A + B, A + B + C, 0),
        (b"x" + A + B, b"xyz" + A + b"more" + B + b"end", 0),
        (A + B + C, A + D[: 700 * KB] + C, len(B)),
        (A + B + C, C + D + A + B + D, 0),
        (bytes(4096 * KB) + A, b"1" + bytes(2048 * KB) + A, 0),
        (A, B, len(A)),
        (b"short", A, 0),
    ],
    ids=["added", "shifted", "replaced", "reordered", "zeros", "all new", "short"],
)
def test_a_delta_holds_only_what_changed(tmp_path, old, new, changed):
    paths = stored(tmp_path, old, new)
    assert rebuilt(paths[0], paths) == old
    assert paths[0].stat().st_size < changed + 64 * KB


def test_every_version_of_a_chain_comes_back_until_a_newer_one_is_lost(tmp_path):
    chance, versions = random.Random(0), [b"PK" + A[: 500 * KB]]
    for _ in range(30):
        last, start = versions[-1], chance.randrange(2, len(versions[-1]))
        new = chance.randbytes(chance.randrange(40 * KB))
        versions.append(last[:start] + new + last[start + chance.randrange(40 * KB) :] + b"%d" % start)
    paths = stored(tmp_path, *versions)
    assert [rebuilt(path, paths) for path in paths] == versions
    paths[1].write_text('{"version": 2}')
    with pytest.raises(delta.DeltaError):
        rebuilt(paths[0], paths)

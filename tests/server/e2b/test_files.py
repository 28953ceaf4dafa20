"""Reading, writing and arranging files with E2B's SDKs."""

import gzip
import io
import os
from datetime import UTC, datetime

import e2b
import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException, SandboxException

ODD_NAME = '销售 "Q1" $(x) a&b=%41+;\'.txt'


@pytest.mark.works(
    "e2b.Filesystem.write", "e2b.Filesystem.write_files", note="The SDK refuses `metadata` on files."
)
@pytest.mark.works("e2b.Filesystem.read")
def test_every_way_to_write_and_to_read(sandbox):
    files, data = sandbox.files, os.urandom(2 * 2**20 + 5)
    written = files.write(f"~/a/b/{ODD_NAME}", "größe\r\n")
    assert (written.name, written.path, written.type) == (
        ODD_NAME,
        f"/home/user/a/b/{ODD_NAME}",
        FileType.FILE,
    )
    assert files.read(written.path) == files.read(f"a/b/{ODD_NAME}", gzip=True) == "größe\r\n"
    ways = [(data, {}), (io.BytesIO(data), {}), (data, {"gzip": True}), (io.BytesIO(data), {"gzip": True})]
    for number, (content, options) in enumerate(ways):
        files.write(f"{number}.bin", content, **options)
        assert files.read(f"{number}.bin", format="bytes") == data
    assert b"".join(files.read("0.bin", format="stream")) == data
    several = {ODD_NAME: "odd", "/tmp/deep/b.txt": "", "/home/user/0.bin": "replaced"}
    results = files.write_files([{"path": path, "data": text} for path, text in several.items()])
    assert [each.path for each in results] == [
        f"/home/user/{ODD_NAME}",
        "/tmp/deep/b.txt",
        "/home/user/0.bin",
    ]
    assert {path: files.read(path) for path in several} == several
    with pytest.raises(e2b.TemplateException, match="metadata"):
        files.write("a.txt", "x", metadata={"a": "b"})


def test_code_changes_an_upload_and_the_sdk_replaces_it(client, value):
    sandbox = e2b.Sandbox.create()
    sandbox.files.write("data.csv", "a\n")
    value(client, sandbox, "with open('/home/user/data.csv', 'a') as file: file.write('b')")
    assert sandbox.files.read("/home/user/data.csv") == "a\nb"
    sandbox.files.write("data.csv", "new")
    assert (
        value(client, sandbox, "print(open(__import__('os').path.expanduser('~/data.csv')).read())") == "new"
    )


@pytest.mark.works(
    "e2b.Filesystem.list",
    "e2b.Filesystem.exists",
    "e2b.Filesystem.get_info",
    "e2b.Filesystem.make_dir",
    "e2b.Filesystem.rename",
    "e2b.Filesystem.remove",
)
def test_arranging_files(sandbox):
    files = sandbox.files
    assert [files.make_dir("a/b") for _ in range(2)] == [True, False]
    files.write("a/b/c.txt", "12345")
    sandbox.commands.run("chmod 640 a/b/c.txt; ln -s /home/user/a link")
    assert [(each.name, each.type) for each in files.list("~")] == [
        ("a", FileType.DIR),
        ("link", FileType.SYMLINK),
    ]
    assert [each.path for each in files.list("a", depth=2)] == ["/home/user/a/b", "/home/user/a/b/c.txt"]
    assert files.get_info("link").symlink_target == "/home/user/a"
    info = files.get_info("/home/user/a/b/c.txt")
    assert (info.type, info.size, info.mode, info.permissions) == (FileType.FILE, 5, 0o640, "-rw-r-----")
    assert info.modified_time.replace(tzinfo=UTC) > datetime(2025, 1, 1, tzinfo=UTC)
    assert files.rename("a/b/c.txt", "~/d/e.txt").path == "/home/user/d/e.txt"
    assert (files.exists("a/b/c.txt"), files.read("d/e.txt")) == (False, "12345")
    files.remove("d")
    files.remove("d")
    assert (files.exists("d"), files.exists("a")) == (False, True)


def test_failures_are_the_sdks_exceptions(sandbox):
    files = sandbox.files
    files.write("a.txt", "kept")
    for call in (files.read, files.get_info, files.list, lambda path: files.rename(path, "b")):
        with pytest.raises(FileNotFoundException, match="absent"):
            call("absent")
    for call, path in [
        (files.read, "/tmp"),
        (files.make_dir, "a.txt"),
        (files.remove, ""),
        (files.read, "a\0"),
    ]:
        with pytest.raises(InvalidArgumentException):
            call(path)
    with pytest.raises(SandboxException, match="Cannot write /usr/a"):
        files.write("/usr/a", "x")
    assert files.read("a.txt") == "kept"
    sandbox.kill()
    for call in (files.read, files.exists, lambda path: files.write(path, "x")):
        with pytest.raises(e2b.SandboxNotRunningException):
            call("a.txt")


def test_a_large_upload_is_not_held_to_the_size_of_other_requests(client):
    sandbox = e2b.Sandbox.create()
    sandbox.files.write("big.bin", bytes(26 * 2**20))
    assert sandbox.files.get_info("big.bin").size == 26 * 2**20


def test_uploads_keep_to_the_quotas_and_the_file_rules(make_server, point_at):
    settings = {"quotas": {"upload": "2MiB", "storage": "3MiB"}}
    with make_server(server=settings, files={"deny": ["*.log"]}) as server:
        client, sandbox = point_at(server), e2b.Sandbox.create()
        sandbox.files.write("a.bin", fits := bytes(2**21 - 1000), gzip=True)
        for content, options in [
            (bytes(2**22), {}),
            (io.BytesIO(bytes(2**22)), {}),
            (bytes(2**26), {"gzip": True}),
        ]:
            with pytest.raises(SandboxException, match=r"server\.quotas\.(upload|storage)"):
                sandbox.files.write("a.bin", content, **options)
        with pytest.raises(e2b.NotEnoughSpaceException, match=r"server\.quotas\.storage"):
            sandbox.files.write("b.bin", fits)
        with pytest.raises(SandboxException, match=r"files\.deny"):
            sandbox.files.write("a.log", "x")
        headers = sandbox.connection_config.sandbox_headers | {"Content-Encoding": "gzip"}
        for body in (b"plain", gzip.compress(b"cut short")[:-4]):
            reply = client.post("/e2b/files?path=a.bin", content=body, headers=headers)
            assert reply.status_code == 400 and "not whole gzip" in reply.text
        assert [(each.name, each.size) for each in sandbox.files.list(".")] == [("a.bin", len(fits))]

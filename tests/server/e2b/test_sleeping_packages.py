import e2b_code_interpreter

from sandbox.image.wheel_mirror import add_wheel, serve


def test_a_sandbox_that_slept_has_its_packages_in_the_same_versions(make_server, point_at, tmp_path):
    add_wheel(tmp_path, "alpha")
    with (
        serve(tmp_path) as address,
        make_server(sandbox={"package_index": address}, packages={"allow": ["alpha"]}) as server,
    ):
        point_at(server)
        box = e2b_code_interpreter.Sandbox.create()
        assert box.run_code("!pip install alpha\nimport alpha; thing = alpha.Thing()").error is None
        box.pause()
        add_wheel(tmp_path, "alpha", version="2.0")
        assert box.connect().run_code("type(thing) is alpha.Thing and alpha.VERSION").text == "1.0"

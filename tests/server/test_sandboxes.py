from serving import events


def test_smoke(make_server):
    with make_server() as server:
        c = server.client("ann")
        r = c.post("/v1/sandboxes")
        box = "/v1/sandboxes/" + r.json()["id"]
        assert c.put(box + "/files/a.csv", content=b"a\n1\n").status_code == 201
        assert c.post(box + "/run", json={"code": "open('a.csv').read()"}).json()["text"] == "'a\\n1\\n'"
        with c.stream("POST", box + "/run", json={"code": "print(1)", "stream": True}) as r:
            assert [e["type"] for e in events(r)][-1] == "result"
        for p in ("me", "metrics", "tools", "openapi.json", "health"):
            assert c.get("/v1/" + p).status_code == 200, p
        assert c.post("/v1/tools/calculate", json={"arguments": {"expression": "6*7"}}).json()["result"] == 42

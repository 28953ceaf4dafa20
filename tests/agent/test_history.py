from fumehood.agent.history import History
from fumehood.models.messages import AssistantMessage, ToolCall, ToolMessage


def test_an_id_that_the_server_uses_again_is_replaced():
    history = History()
    history.add(ToolMessage("call_0", "1"))
    calls = tuple(ToolCall("run_code", "{}", id) for id in ("call_0", "call_1"))
    first, second = history.with_unused_ids(AssistantMessage("", calls)).calls
    assert first.id not in ("call_0", "call_1") and second.id == "call_1"

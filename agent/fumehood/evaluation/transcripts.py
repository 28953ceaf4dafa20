"""What happened on one question, as Markdown for a person to read."""

from collections.abc import Iterable

from fumehood.events import Answered, Code, Event, Retrying, TextDelta, ToolUsed
from fumehood.utils.markdown import block
from fumehood_sandbox.result import Finished


def of_events(question: str, events: Iterable[Event]) -> str:
    sections, words = [("Question", question)], ""
    for event in events:
        if isinstance(event, Code | Retrying | Answered) or (isinstance(event, ToolUsed) and words):
            sections += [("Model", words)] if words.strip() and not isinstance(event, Answered) else []
            words = ""
        match event:
            case TextDelta():
                words += event.text
            case Code():
                sections.append(("Code", event.code))
            case Finished():
                sections.append(("Output", event.result.for_model()))
            case ToolUsed():
                sections.append(("Call", f"{event.tool} {event.arguments}\n{event.output}"))
            case Retrying():
                sections.append(("Sent back", event.reason))
            case Answered():
                sections.append(("Answer", event.answer.text))
    return of_sections([*sections, *([("Model", words)] if words.strip() else [])])


def of_sections(sections: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"## {heading}\n\n{block(text.strip())}\n" for heading, text in sections)

"""Suggests questions about the files that no question has used yet.

They are read in a short-lived sandbox, so that nothing else of the conversation waits. What is read is
cached, and the first question starts from that.
"""

import contextlib
import threading

from fumehood.agent import suggestions
from fumehood.agent.profiles.catalog import Catalog
from fumehood.agent.profiles.library import LibraryCatalog
from fumehood.agent.projects import ConversationProject
from fumehood.agent.replay.inputs import stored_input
from fumehood.policy import Policy
from fumehood.policy.caller import Caller
from fumehood.session.session import Session
from fumehood.store.catalog_cache import CatalogCache
from fumehood.store.conversation import Conversation, StoredInput
from fumehood.store.store import ConversationStore
from fumehood.utils import aio
from fumehood_sandbox.errors import FileError, FumehoodError
from fumehood_sandbox.guest.catalog.names import kind_of
from fumehood_sandbox.runtime.cancellation import CancellationToken

from ..errors import conversation_errors
from ..leases import Lease, Leases
from ..services import Services

_MAX_FILES = 3


class Suggester:
    """The sandbox that reads a conversation's new files. Closing it ends the reading."""

    def __init__(self, session: Session, cache: CatalogCache | None, library: LibraryCatalog | None) -> None:
        self._session, self._cache, self._library = session, cache, library
        self.cancel = CancellationToken()
        self._working = threading.Lock()

    def suggest(self, conversation: Conversation, files: list[StoredInput], language: str) -> list[str]:
        """Return questions about these files, or none if it is cancelled."""
        with self._working:
            try:
                for file in files:
                    # It may have been removed meanwhile, or the policy may deny it by now.
                    with contextlib.suppress(FileError):
                        selected = self._session.input_rules.select_copies([stored_input(conversation, file)])
                        self._session.runner.attach(selected)
                catalog = Catalog(self._session, self._cache, self._library)
                questions = suggestions.for_inputs(catalog, language, self.cancel)
            except FumehoodError:
                if not self.cancel.is_set():
                    raise
            if self.cancel.is_set():
                return []
            catalog.save(conversation.id)
            return questions

    def close(self) -> None:
        """Destroy the sandbox, and wait until nothing more can enter the cache."""
        self.cancel.set()
        self._session.close()
        with self._working:
            pass


def find_suggester(leases: Leases, caller: Caller, id: str) -> Lease[Suggester] | None:
    """Return the lease of the sandbox that is reading this conversation's files, if there is one."""
    return leases.find(caller, f"{id}/suggestions", Suggester)


async def suggest(
    services: Services,
    store: ConversationStore,
    caller: Caller,
    conversation: Conversation,
    policy: Policy,
    language: str,
) -> list[str]:
    """Return questions about the newest of the files that wait for a question, or else about a library's."""
    latest = {each.name: each for each in conversation.inputs}.values()
    waiting = [each for each in latest if each.turn >= len(conversation.turns)]
    readable = [each for each in waiting if kind_of(each.name) != "other"]
    files = ([each for each in readable if each.version is None] or readable)[-_MAX_FILES:]
    if not (files and policy.ruling_on_tool("run_code").allowed):
        return []
    options = services.sandboxes.session_options(caller)
    cache = store.catalog_cache(caller.name) if policy.agent.store else None
    link, member = conversation.project, Caller(caller.name, policy.role)
    library = ConversationProject(link, services.projects.all, member).catalog() if link else None
    with conversation_errors():
        suggester = Suggester(await aio.call(lambda: Session(policy, **options)), cache, library)
        # It is never marked as used, so it makes way for any sandbox that needs its place.
        lease = await services.leases.open(
            caller, lambda: suggester, f"{conversation.id}/suggestions", "by_anyone"
        )
        try:
            return await aio.call(
                lambda: suggester.suggest(conversation, files, language), suggester.cancel.set
            )
        finally:
            await services.leases.close(lease)

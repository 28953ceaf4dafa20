"""Writes notes as Markdown files, and reads them back, in a folder or in a zip."""

import codecs
import io
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import Field, TypeAdapter

from fumehood_sandbox.errors import FileError, UsageError

from ..names import key_of
from ..provenance import Provenance
from .note import Note, WrittenNote, checked_note, folded

FORMAT = 1
MAX_FILES = 1000
_MAX_ZIP_BYTES = 8 * 2**20
_MAX_FILE_BYTES = 2**18
_MAX_BYTES = 32 * 2**20
_MAX_NAME_CHARS = 60
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_SOURCE = Annotated[str, Field(pattern=r"^(files|datasets|databases|tools)\.[^\x00]+$", max_length=2000)]
_SOURCES: TypeAdapter[list[str]] = TypeAdapter(Annotated[list[_SOURCE], Field(max_length=1000)])
_RESERVED = re.compile(r"readme|con|prn|aux|nul|(?:com|lpt)\d")
"""Names that an import skips, or that Windows refuses."""


@dataclass(frozen=True)
class NoteFile:
    """A note as a file has it."""

    name: str
    written: WrittenNote
    sources: list[str]
    has_values: bool
    is_exported: bool


def file_name(wanted: str, taken: Collection[str] = ()) -> str:
    """Return a name that is safe on any system, and not among `taken`, which are folded."""
    stem = re.sub(r"[^\w.]+", "-", wanted)[:_MAX_NAME_CHARS].strip("-.") or "note"
    stem = f"note-{stem}" if _RESERVED.fullmatch(folded(stem).partition(".")[0]) else stem
    name, number = f"{stem}.md", 1
    while folded(name) in taken:
        name = f"{stem[: _MAX_NAME_CHARS - 5].rstrip('-')}-{(number := number + 1)}.md"
    return name


def source_names(provenance: Provenance) -> list[str]:
    """Return sources as `files.NAME`, `databases.NAME` and so on. The host's paths and rules stay out."""
    names = [*(f"files.{file.name}" for file in provenance.files), *(f"tools.{t}" for t in provenance.tools)]
    names += [scope.key for scope in provenance.scopes if scope.key.startswith(("datasets.", "databases."))]
    return sorted(set(names))


def format_note(note: Note) -> bytes:
    """Return a note's file. It has no time or version, so that git shows only real changes."""
    fields = [f"format: {FORMAT}", f"kind: {note.kind}"]
    if sources := source_names(note.provenance):
        fields.append(f"sources: {json.dumps(sources, ensure_ascii=False)}")
    fields += ["values: true"] * note.body.has_values
    return "\n".join(["---", *fields, "---", "", f"# {note.title}", "", note.text, ""]).encode()


def parse_notes(contents: Mapping[str, bytes]) -> list[NoteFile]:
    """Return the note in each file, or raise an error that names the first file at fault."""
    if not contents:
        raise UsageError("There is no note to import. Each note is a file whose name ends in .md.")
    notes = []
    for name, content in sorted(contents.items()):
        try:
            notes.append(_parse_note(name, content))
        except UsageError as error:
            raise UsageError(f"Nothing was imported, because of {name!r:.100}. {error}") from None
    return notes


def with_notes(found: Sequence[NoteFile], notes: Sequence[Note]) -> list[tuple[NoteFile, Note | None]]:
    """Pair each file with its note, if any: that of its name, or else of its title, or else of its text."""
    by_name = {folded(note.body.file): note for note in notes}
    names = {folded(file.name) for file in found}
    unclaimed = {key_of(note.title): note for name, note in by_name.items() if name not in names}
    by_text = {note.text: note for note in unclaimed.values()}
    pairs, seen = [], dict[tuple[str, str], NoteFile]()
    for file in found:
        title = key_of(file.written.title)
        note = by_name.get(folded(file.name)) or (
            unclaimed.get(title) if title else by_text.get(file.written.text)
        )
        marks = [("name", folded(file.name)), *([("note", note.id)] if note else [])]
        # Two notes may rightly begin with the same words, and an export has then given both that title.
        for mark in marks + [("title", title)] * bool(title and not file.is_exported):
            if (other := seen.setdefault(mark, file)) is not file:
                raise UsageError(
                    f"Nothing was imported, because {other.name} and {file.name} have the same name or "
                    "title. Change one."
                )
        pairs.append((file, note))
    return pairs


def read_folder(folder: Path) -> dict[str, bytes]:
    """Return the content of each note's file in a folder and below it. Links are not followed."""
    try:
        next(folder.iterdir(), None)
        paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
        names = [name for name in filter(is_note, paths) if paths[name].is_file()]
        _check_sizes(paths[name].stat().st_size for name in names)
        if link := next((name for name in names if paths[name].is_symlink()), None):
            raise UsageError(f"{link!r:.100} is a link, which is not followed. Put the file in its place.")
        return {name: paths[name].read_bytes() for name in names}
    except OSError as error:
        raise FileError(f"Cannot read the notes in {folder}: {error.strerror}. Name a folder.") from None


def write_folder(folder: Path, contents: Mapping[str, bytes]) -> list[str]:
    """Write the files, and return the names of the other notes' files that are there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # A file stays where its reviewers have put it, so that the next import does not find it twice.
        found = sorted(filter(is_note, (path.relative_to(folder).as_posix() for path in folder.rglob("*"))))
        places = {folded(file_name(PurePosixPath(name).stem)): name for name in found}
        for name, content in contents.items():
            path = folder / places.pop(folded(name), name)
            path.unlink(missing_ok=True)  # It may be a link to somewhere else.
            path.write_bytes(content)
        return list(places.values())
    except OSError as error:
        raise FileError(f"Cannot write the notes to {folder}: {error.strerror}.") from None


def read_zip(content: bytes) -> dict[str, bytes]:
    """Return the content of each note's file in a zip."""
    if len(content) > _MAX_ZIP_BYTES:
        raise UsageError("A zip of notes may have 8 MiB. Leave out the other files.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [each for each in archive.infolist() if is_note(each.filename) and not each.is_dir()]
            _check_sizes(each.file_size for each in members)
            contents = {}
            for member in members:
                # The other methods unpack without bound, whatever size is asked for.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile
                with archive.open(member) as file:
                    contents[_name_in_zip(member)] = file.read(_MAX_FILE_BYTES)
            return contents
    except UsageError:
        raise
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError, OSError):
        raise UsageError("That is not a zip that can be read. Zip the notes with no password.") from None


def write_zip(contents: Mapping[str, bytes]) -> bytes:
    """Return a zip of the files. The same files give the same bytes."""
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            (member := zipfile.ZipInfo(name)).external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return output.getvalue()


def is_note(name: str) -> bool:
    """Return whether a file counts as a note. A README and hidden files do not."""
    path = PurePosixPath(name.replace("\\", "/").lower())
    is_hidden = any(part.startswith((".", "__macosx")) for part in path.parts)
    return path.suffix in (".md", ".markdown") and path.stem != "readme" and not is_hidden


def _name_in_zip(member: zipfile.ZipInfo) -> str:
    """Return a member's name. Many programs write UTF-8, or on Chinese Windows GBK, without saying so."""
    for encoding in () if member.flag_bits & 0x800 else ("utf-8", "gb18030"):
        try:
            return member.filename.encode("cp437").decode(encoding)
        except UnicodeError:
            continue
    return member.filename


def _check_sizes(sizes: Iterable[int]) -> None:
    sizes = list(sizes)
    if len(sizes) > MAX_FILES or sum(sizes) > _MAX_BYTES or max(sizes, default=0) > _MAX_FILE_BYTES:
        raise UsageError("An import takes 1,000 notes of 256 KiB each, and 32 MiB in all. Leave some out.")


def _parse_note(name: str, content: bytes) -> NoteFile:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = re.sub("\r\n?", "\n", content.decode("utf-16" if is_wide else "utf-8-sig")).lstrip()
    except UnicodeError:
        raise UsageError("It is not in UTF-8. Save it in that encoding.") from None
    fields = {}
    if front := _FRONT_MATTER.match(text):
        pairs = (line.partition(":") for line in front[1].split("\n"))
        fields = {key.rstrip().lower(): value.strip().strip("'\"") for key, _, value in pairs}
        text = text[front.end() :]
    if fields.get("format", str(FORMAT)) != str(FORMAT):
        raise UsageError(f"Its format is not {FORMAT}, the one that this release reads. Upgrade fumehood.")
    try:
        sources = _SOURCES.validate_json(fields.get("sources") or "[]")
    except ValueError:
        raise UsageError("Its line of sources is damaged. Restore it from an export.") from None
    written = checked_note(text, fields.get("title"), fields.get("kind", "").lower() or None)
    stem = PurePosixPath(name.replace("\\", "/")).stem
    return NoteFile(file_name(stem), written, sources, fields.get("values") == "true", "format" in fields)
